import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ROOT } from '../support/index.js';
import { chart } from './chart.js';
import { OURS, readResults } from './results.js';
import { peerTable, targetTable } from './tables.js';

const DOCS = join(ROOT, 'docs/performance');
export const PUBLISHED = `${DOCS}.json`;

const between = (page, name, table) =>
  page.replace(
    new RegExp(`(<!-- ${name} -->)[^]*(<!-- /${name} -->)`),
    (_, open, close) => `${open}\n${table}\n${close}`,
  );

/** Writes the chart and the page's two tables from the published figures. */
export async function publish() {
  const figures = await readResults(PUBLISHED);
  let page = await readFile(`${DOCS}.md`, 'utf8');
  page = between(page, 'targets', targetTable(figures.filter(({ subject }) => subject === OURS)));
  page = between(
    page,
    'peers',
    peerTable(
      figures.filter(({ subject }) => subject !== OURS),
      OURS,
    ),
  );
  await writeFile(`${DOCS}.md`, page);
  await writeFile(`${DOCS}.svg`, chart(figures));
}
