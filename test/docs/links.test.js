import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { inRepo, readRepo } from '../package/paths.js';

const prose = (page) => readRepo(page).replace(/^ *```[^]*?^ *```$/gm, '');

function anchorsOf(page) {
  const headings = [...prose(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) => heading.toLowerCase());
  return headings.map((heading) => heading.replace(/[^\w -]/g, '').replaceAll(' ', '-'));
}

function leadsNowhere(page, link) {
  const [path, anchor] = link.split('#');
  const target = path === '' ? page : join(dirname(page), path);
  return !existsSync(inRepo(target)) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
}

describe('the manual', () => {
  const pages = readdirSync(inRepo('docs')).flatMap((name) => (name.endsWith('.md') ? [`docs/${name}`] : []));
  const linksOf = (page) => [...prose(page).matchAll(/\]\((?!https?:)(.*?)\)/g)].map(([, link]) => link);

  it('has each page in the README', () => {
    expect(linksOf('README.md')).to.include.members(pages);
  });

  it('has no link that leads nowhere', () => {
    const brokenIn = (page) => linksOf(page).flatMap((link) => (leadsNowhere(page, link) ? [`${page}: ${link}`] : []));
    expect(['README.md', 'CHANGELOG.md', 'CONTRIBUTING.md', ...pages].flatMap(brokenIn)).to.deep.equal([]);
  });
});
