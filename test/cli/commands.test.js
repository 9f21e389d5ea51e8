import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { manifest } from '#lib/cli/manifest.js';
import { expect } from 'chai';
import { together } from '../support/index.js';
import { workbench } from './podferry.js';

/** A provider that records its calls, leaks a timer, and fails on request. */
const PLUGIN = `
import { appendFileSync } from 'node:fs';
export default ({ callsFile, crash }) => {
  const record = (name) => async () => (callsFile && appendFileSync(callsFile, name + '\\n'), []);
  setInterval(() => undefined, 1000);
  if (crash) Promise.reject(Object.assign(new Error('backend broke'), { headers: { authorization: 's3cret' } }));
  const methods = ['createPod', 'deletePod', 'listPods', 'stopPod', 'close'];
  return Object.fromEntries(methods.map((name) => [name, record(name)]));
};`;

/** Makes Node name each module that it loads. */
const TRACE = `
import { register } from 'node:module';
register('data:text/javascript,' + encodeURIComponent(\`
  import { writeSync } from 'node:fs';
  export const load = (url, context, next) => (writeSync(1, url + ' '), next(url, context));\`));`;

describe('podferry', () => {
  const bench = workbench();
  const it = together(3);
  const executor = ['executor', '--set', 'executor.token=s3cret'];
  const traced = () => ({ NODE_OPTIONS: `--import=${pathToFileURL(join(bench.dir, 'trace.mjs'))}` });
  before(() => {
    bench.write('plugin.mjs', PLUGIN);
    bench.write('trace.mjs', TRACE);
  });

  it('prints its version', async () => {
    expect(await bench.run(['--version'])).to.deep.equal({ code: 0, stdout: `${manifest.version}\n`, stderr: '' });
  });

  it('prints help with no package loaded but commander', async () => {
    const { code, stdout } = await bench.run(['--help'], traced());
    expect(code).to.equal(0);
    expect(stdout).to.include('Usage: podferry');
    expect([...new Set(stdout.match(/(?<=node_modules\/)[^/]+/g))]).to.deep.equal(['commander']);
  });

  it('runs a Slurm executor without the Kubernetes client', async () => {
    const run = bench.start(
      [...executor, '--provider', 'podferry/slurm', '--set', 'provider.options.directory=pods'],
      traced(),
    );
    await run.logged(/listening/);
    expect((await run.stop()).stdout)
      .to.include('examples/slurm')
      .and.not.include('@kubernetes');
  });

  const mistakes = {
    'no command': [[], /Usage: podferry/],
    'an unknown command': [['noed'], /Did you mean node\?/],
    'an unknown flag': [['executor', '--token=s3cret'], /unknown option '--token'/],
    'a --set without a key': [['executor', '--set', 's3cret'], /--set takes key=value/],
    'a missing file': [['executor', '-c', 'absent.yaml'], /absent.yaml: cannot read/],
    'no settings at all': [['node'], /provider\.module: expected[^]*node\.name/],
    'a wrong flag value': [[...executor, '--provider', 'memory', '--port', 'x'], /--port: executor\.port: expected/],
    'an executor that would let anyone in': [['executor', '--provider', 'memory'], /set tokenFile/],
    'an unknown sandbox provider': [['sandbox', '--provider', 'pbs'], /slurm, process, memory/],
  };
  for (const [mistake, [args, message]] of Object.entries(mistakes)) {
    it(`exits with 2 on ${mistake}`, async () => {
      const { code, stdout, stderr } = await bench.run(args);
      expect({ code, stdout }).to.deep.equal({ code: 2, stdout: '' });
      expect(stderr)
        .to.match(message)
        .and.not.include('s3cret')
        .and.not.match(/^\s+at /m);
    });
  }

  it('exits with 2 when a module returns something that is no provider', async () => {
    bench.write('half.mjs', 'export default () => ({ createPod() {} });');
    const { code, stderr } = await bench.run([...executor, '--provider', './half.mjs']);
    expect(code).to.equal(2);
    expect(stderr).to.include('lacks deletePod, listPods');
  });

  it('names the keys of an interLink file that have no effect, whatever the log level', async () => {
    bench.write('interlink.yaml', 'InterlinkURL: http://127.0.0.1\nErrorsOnlyLogging: true\nPprof: {Enabled: true}');
    const { code, stderr } = await bench.run(['node', '--interlink-config', 'interlink.yaml'], { NODENAME: 'old' });
    expect(code).to.equal(2);
    expect(stderr).to.match(/WARN .*Pprof.Enabled has no effect[^]*no Kubernetes credentials/);
  });

  it('exits with 1 when its port is taken', async () => {
    const first = bench.start([...executor, '--provider', 'memory']);
    const [, port] = await first.logged(/url=http:\/\/127\.0\.0\.1:(\d+)/);
    const { code, stderr } = await bench.run([...executor, '--provider', 'memory', '--port', port]);
    expect(code).to.equal(1);
    expect(stderr).to.match(new RegExp(`ERROR cannot start .*${port}`));
    await first.stop();
  });

  it('exits with 1 on an error that nothing handles, and logs nothing that the error carries', async () => {
    const { code, stderr } = await bench.run([
      ...executor,
      '--provider',
      './plugin.mjs',
      '--set',
      'provider.options.crash=true',
    ]);
    expect(code).to.equal(1);
    expect(stderr).to.include('backend broke').and.not.include('s3cret');
  });

  for (const signal of ['SIGTERM', 'SIGINT']) {
    it(`on ${signal} closes the provider, asks nothing else of it, and exits with 0`, async () => {
      const config = bench.write(`${signal}.json`, {
        provider: { module: './plugin.mjs', options: { callsFile: signal } },
        log: { format: 'json' },
      });
      const run = bench.start(executor, { PODFERRY_CONFIG: config });
      await run.logged(/listening/);
      const { code, stdout, stderr } = await run.stop(signal);
      expect({ code, stdout }).to.deep.equal({ code: 0, stdout: '' });
      expect(readFileSync(join(bench.dir, signal), 'utf8')).to.equal('close\n');
      const entries = stderr
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line));
      expect(entries.at(-1)).to.include({ level: 'info', cause: signal }).and.have.property('timestamp');
    });
  }

  it('ends an executor on standard input when that closes, and logs nothing below its level', async () => {
    const run = bench.start(['executor', '--stdio', '--provider', './plugin.mjs', '--log-level', 'warn']);
    run.child.stdin.end();
    expect(await run.ended).to.include({ code: 0, stderr: '' });
  });
});
