import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { expect } from 'chai';
import {
  api,
  inNamespace,
  launch,
  ready,
  ROOT,
  sh,
  sharedCluster,
  tempDir,
  together,
  until,
} from '../support/index.js';

const PAGES = ['README.md', 'docs/plugins.md', 'docs/testing.md'];
const COMPILER_OPTIONS = {
  target: 'es2023',
  module: 'nodenext',
  types: ['node', 'mocha'],
  strict: true,
  skipLibCheck: true,
};

function blocksOf(page) {
  return [...readFileSync(join(ROOT, page), 'utf8').matchAll(/^```ts\n([^]*?)^```$/gm)].map(([, code], index) => ({
    code,
    file: join(basename(page, '.md'), /^\/\/ (\S+\.ts)\n/.exec(code)?.[1] ?? `block-${index + 1}.ts`),
    node:
      code.includes('.stop()') && !code.includes('SIGTERM')
        ? undefined
        : /new (?:VirtualNode|NodeController)\([^]*?name: '([^']+)'/.exec(code)?.[1],
  }));
}

/** A user's project, with podferry installed and the blocks as its files. */
function writeProject(dir, blocks) {
  mkdirSync(join(dir, 'node_modules'));
  symlinkSync(ROOT, join(dir, 'node_modules/podferry'));
  for (const name of ['@kubernetes', '@types', 'zod'])
    symlinkSync(join(ROOT, 'node_modules', name), join(dir, 'node_modules', name));
  writeFileSync(join(dir, 'package.json'), JSON.stringify({ type: 'module' }));
  writeFileSync(join(dir, 'tsconfig.json'), JSON.stringify({ compilerOptions: COMPILER_OPTIONS }));
  for (const { file, code } of blocks) {
    mkdirSync(join(dir, dirname(file)), { recursive: true });
    writeFileSync(join(dir, file), code);
  }
}

async function expectSuccess(child) {
  expect(await child.exited, child.output).to.equal(0);
}

async function expectWorkingNode(child, cluster, node) {
  await until(
    () => `the node ${node}: ${child.output}`,
    async () => {
      expect(child.hasExited, child.output).to.equal(false);
      const found = await api(cluster, 'GET', `/api/v1/nodes/${node}`);
      return found && ready(found);
    },
  );
  await inNamespace(cluster, node, async (t) => {
    await t.pod({ containers: [sh('echo hi')] });
    expect((await t.wait(({ status }) => status.phase !== 'Pending')).status.phase).to.be.oneOf([
      'Running',
      'Succeeded',
    ]);
    await t.remove('pods', 'p');
    await t.gone();
  });
}

describe('the code in the docs', () => {
  const blocks = PAGES.flatMap(blocksOf);
  let dir;
  let cluster;
  before(() => {
    dir = tempDir();
    writeProject(dir, blocks);
  });

  it('is on each page', () => {
    expect(PAGES.filter((page) => blocksOf(page).length === 0)).to.deep.equal([]);
  });

  describe('type-checks and runs:', () => {
    const it = together(3);
    before(async () => {
      [cluster] = await Promise.all([
        sharedCluster(),
        expectSuccess(launch(join(ROOT, 'node_modules/.bin/tsc'), ['--project', dir])),
      ]);
    });

    for (const { file, node } of blocks) {
      it(file, async () => {
        const cwd = join(dir, dirname(file));
        const program = file.endsWith('.test.ts') ? join(ROOT, 'node_modules/.bin/mocha') : process.execPath;
        const env = { ...process.env, KUBECONFIG: cluster.kubeconfig, POD_IP: '127.0.0.1', TMPDIR: cwd };
        const child = launch(program, [join(dir, file.replace(/ts$/, 'js'))], { cwd, env });
        try {
          await (node === undefined ? expectSuccess(child) : expectWorkingNode(child, cluster, node));
        } finally {
          child.kill('SIGTERM');
          await child.exited;
          if (node !== undefined) await api(cluster, 'DELETE', `/api/v1/nodes/${node}`).catch(() => undefined);
        }
      });
    }
  });
});
