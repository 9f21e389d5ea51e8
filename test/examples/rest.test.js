import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import { behavesLikeAProvider } from 'podferry/testing';
import createProvider, { optionsSchema } from '#examples/rest/index.js';
import { runInit } from '#lib/cli/init.js';
import { projectFiles } from '#lib/cli/project-files.js';
import { TEMPLATES } from '#lib/cli/templates.js';
import { parse } from 'yaml';
import { startJobService } from '../../examples/templates/rest/job-service.js';
import { failureOf } from '../link/link.js';
import { launch, ROOT, tempDir, together } from '../support/index.js';

describe('the REST example', () => {
  const it = together(16);
  let service;
  before(async () => {
    service = await startJobService();
  });
  after(() => service.stop());

  behavesLikeAProvider(() => createProvider({ url: service.url, token: service.token }), {
    it,
    hooks: ['features', 'logs'],
    sharedDir: tempDir(),
  });

  it('is a template whose own tests pass with the packages that it names', async () => {
    const dir = tempDir();
    const files = projectFiles('mine', 'podferry.tgz', TEMPLATES.rest);
    expect(optionsSchema.safeParse(parse(files['podferry.yaml']).provider.options).error).to.equal(undefined);
    const { dependencies, devDependencies } = JSON.parse(files['package.json']);
    for (const folder of ['node_modules', 'dist']) mkdirSync(join(dir, folder));
    for (const name of Object.keys({ ...dependencies, ...devDependencies }))
      symlinkSync(name === 'podferry' ? ROOT : join(ROOT, 'node_modules', name), join(dir, 'node_modules', name));
    writeFileSync(join(dir, 'package.json'), files['package.json']);
    writeFileSync(join(dir, 'dist/index.js'), readFileSync(join(ROOT, 'dist/examples/rest/index.js')));
    cpSync(join(ROOT, 'examples/templates/rest'), join(dir, 'test'), { recursive: true });
    const mocha = launch(join(ROOT, 'node_modules/.bin/mocha'), ['-t', '30s', '-g', 'has faults|runs a pod'], {
      cwd: dir,
    });
    expect(await mocha.exited, mocha.output).to.equal(0);
    expect(mocha.output).to.include('6 passing');
  });

  it('is named to whoever misspells its template, before anything is written', async () => {
    const dir = tempDir();
    expect((await failureOf(runInit(dir, 'rets'))).message).to.include('did you mean "rest"?');
    expect(readdirSync(dir)).to.deep.equal([]);
  });
});
