import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { manifest } from '#lib/cli/manifest.js';
import { run } from '#lib/testing/host/run.js';
import { expect } from 'chai';
import { publint } from 'publint';
import { workbench } from '../cli/podferry.js';
import { together } from '../support/index.js';
import { ENTRY_POINTS, inRepo } from './paths.js';

const INSTALL = ['install', '--prefer-offline', '--no-audit', '--no-fund'];
const IMPORTS = Object.keys(ENTRY_POINTS)
  .map((entry, index) => `export * as entry${index} from '${entry}';\n`)
  .join('');
const TYPED_USE = `${IMPORTS}
import { type Provider, VirtualNode } from 'podferry';
const provider: Provider = {
  createPod: async (pod) => console.log(pod.pod.spec.containers),
  deletePod: async () => {},
  listPods: async () => [],
};
export const node = new VirtualNode({ name: 'mine', provider });
// @ts-expect-error The types are real: this is no provider.
export const wrong = new VirtualNode({ name: 'mine', provider: {} });
`;

/** A user's shell: nothing of the checkout on PATH, and none of what `npm test` tells its children about it. */
const env = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(package|lifecycle|command|config_local)|INIT_CWD)/.test(name),
    ),
  ),
  PATH: [
    dirname(process.execPath),
    ...process.env.PATH.split(':').filter((folder) => !folder.includes('node_modules')),
  ].join(':'),
};

describe('the package', () => {
  const bench = workbench();
  const it = together(3);
  const inFolder =
    (cwd) =>
    (program, ...args) =>
      run(program, args, { cwd, env });
  let tarball, fromTarball;

  async function install(name, spec) {
    const dir = dirname(bench.write(`${name}/package.json`, { private: true, type: 'module' }));
    await inFolder(dir)('npm', ...INSTALL, spec);
    return dir;
  }

  async function expectWorking(dir) {
    const sh = inFolder(dir);
    expect(await sh('node_modules/.bin/podferry', '--version')).to.equal(`${manifest.version}\n`);
    const counts = `const all = await import('${bench.write(`${basename(dir)}/all.js`, IMPORTS)}');
      console.log(Object.values(all).filter((entry) => Object.keys(entry).length > 0).length);`;
    expect(await sh('node', '--input-type=module', '--eval', counts)).to.equal('4\n');

    const dist = join(dir, 'node_modules/podferry/dist');
    const scripts = readdirSync(dist, { recursive: true })
      .filter((file) => file.endsWith('.js'))
      .map((file) => join(dist, file));
    const sources = scripts.flatMap((file) =>
      JSON.parse(readFileSync(`${file}.map`, 'utf8')).sources.map((path) => resolve(dirname(file), path)),
    );
    expect(sources).to.have.length(scripts.length).and.not.be.empty;
    expect(sources.filter((file) => !existsSync(file))).to.deep.equal([]);
    for (const types of Object.values(ENTRY_POINTS)) expect(existsSync(join(dist, '..', types)), types).to.equal(true);
  }

  before(async function () {
    this.timeout(300_000);
    await inFolder(inRepo())('npm', 'pack', '--pack-destination', bench.dir);
    tarball = join(bench.dir, `podferry-${manifest.version}.tgz`);
    fromTarball = await install('tarball', tarball);
  });

  it('installs from a git URL, which builds it', async () => {
    const repository = join(bench.dir, 'repository');
    mkdirSync(repository);
    for (const name of readdirSync(inRepo()).filter((name) => !['.git', 'node_modules', 'dist'].includes(name))) {
      cpSync(inRepo(name), join(repository, name), { recursive: true });
    }
    const git = (...args) =>
      inFolder(repository)(
        'git',
        '-c',
        'user.name=test',
        '-c',
        'user.email=test@localhost',
        '-c',
        'commit.gpgsign=false',
        ...args,
      );
    for (const args of [['init'], ['add', '.'], ['commit', '--message=Snapshot']]) await git(...args);
    await expectWorking(await install('git', `git+file://${repository}`));
  });

  it('writes a plugin project that installs this copy, passes the contract and satisfies the doctor', async () => {
    await inFolder(fromTarball)('npx', '--no', 'podferry', 'init', '../My Plugin');
    const project = join(bench.dir, 'My Plugin');
    const sh = inFolder(project);
    await sh('npm', ...INSTALL);
    expect(
      JSON.parse(readFileSync(join(project, 'package-lock.json'), 'utf8')).packages['node_modules/podferry'].resolved,
    ).to.match(/^file:vendor\//);
    expect(await sh('npm', 'test')).to.match(/\b[1-9]\d+ passing/);
    expect(await sh('npm', 'run', 'doctor', '--', '--set', 'node=')).to.include('it answers listPods');
  });

  it('runs the demo where it is installed', async () => {
    expect(await inFolder(fromTarball)('npx', '--no', 'podferry', 'demo'))
      .to.match(/Slurm job \d+/)
      .and.include('Succeeded');
  });

  it('installs from the tarball with its command, entry points and source maps', () => expectWorking(fromTarball));

  it("has types that compile under strict, its dependencies' included", async () => {
    const file = bench.write('tarball/use.ts', TYPED_USE);
    const flags = ['--noEmit', '--strict', '--skipLibCheck', 'false', '--module', 'nodenext', '--target', 'es2022'];
    expect(await inFolder(fromTarball)('node', inRepo('node_modules/typescript/bin/tsc'), ...flags, file)).to.equal('');
  });

  it('passes publint and are-the-types-wrong', async () => {
    const { messages } = await publint({
      pack: { tarball: new Uint8Array(readFileSync(tarball)).buffer },
      level: 'warning',
    });
    expect(messages).to.deep.equal([]);
    expect(await inFolder(bench.dir)(inRepo('node_modules/.bin/attw'), tarball, '--profile', 'esm-only')).to.include(
      'podferry/testing',
    );
  });

  it("never writes a project over a user's files", async () => {
    const file = bench.write('taken/package.json', 'mine');
    expect(await bench.run(['init', 'taken']))
      .to.include({ code: 2 })
      .and.have.property('stderr')
      .that.includes('not empty');
    expect(readFileSync(file, 'utf8')).to.equal('mine');
  });
});
