import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, dirname, join } from 'node:path';
import { expect } from 'chai';
import { run } from '#lib/testing/host/run.js';
import { GO_ARCH } from '#lib/testing/tools/releases.js';
import { installedPrograms } from '#lib/testing/tools/source.js';
import { isAlive, launchCli, launchScript, tempDir, together, until } from '../support/index.js';

const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
const says = (text) => `#!/bin/sh\necho '${text}'\n`;

function writeProgram(path, script) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, script, { mode: 0o755 });
  return path;
}

/** A machine with an empty cache, and on PATH only the system programs named. */
function bareMachine(...programs) {
  const home = tempDir();
  const [bin, cache] = [join(home, 'bin'), join(home, 'a cache')];
  mkdirSync(bin);
  for (const name of programs) symlinkSync(installedPrograms(name)[0], join(bin, name));
  async function find(tool, env) {
    const code = `import { findTool } from '#lib/testing/tools/index.js';
      console.log(await findTool('${tool}').catch((error) => error.message));`;
    const child = launchScript(code, {
      PATH: bin,
      XDG_CACHE_HOME: cache,
      KUBEBUILDER_ASSETS: undefined,
      NO_PROXY: '127.0.0.1',
      ...env,
    });
    await child.exited;
    return { output: child.output, path: child.output.trim().split('\n').at(-1) };
  }
  return { home, bin, cache, find };
}

/**
 * Serves what the makers of Kubernetes and etcd publish, with scripts for programs. `alter` may change a reply after
 * its checksum is made.
 */
async function withReleases(alter, work) {
  const stage = tempDir();
  const etcd = `etcd-v3.6.5-linux-${GO_ARCH}`;
  writeProgram(join(stage, etcd, 'etcd'), says('released etcd'));
  await run('tar', ['-czf', `${etcd}.tar.gz`, etcd], { cwd: stage });
  const tarball = readFileSync(join(stage, `${etcd}.tar.gz`));
  const requests = [];
  const server = createServer(({ url }, response) => {
    requests.push(url);
    const name = basename(url, '.sha256');
    const files = {
      SHA256SUMS: `${sha256('other')}  etcd-darwin.zip\n${sha256(tarball)}  ${etcd}.tar.gz\n`,
      [`${etcd}.tar.gz`]: tarball,
    };
    const file = files[name] ?? says(`released ${name} v1.34.3`);
    const body = alter(basename(url), url.endsWith('.sha256') ? sha256(file) : file);
    response.writeHead(body === undefined ? 404 : 200).end(body);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  try {
    await work({ PODFERRY_RELEASES_MIRROR: `http://127.0.0.1:${server.address().port}` }, requests);
  } finally {
    server.close();
  }
}

describe('setting up tools', () => {
  const it = together(3);
  const unaltered = (_, body) => body;

  it('takes KUBEBUILDER_ASSETS first, then PATH', async () => {
    const { home, bin, find } = bareMachine();
    const [onPath, asset] = [bin, join(home, 'assets')].map((folder) =>
      writeProgram(join(folder, 'etcd'), says('etcd')),
    );
    expect((await find('etcd', { KUBEBUILDER_ASSETS: dirname(asset) })).path).to.equal(asset);
    expect((await find('etcd')).path).to.equal(onPath);
  });

  it('passes over a kubectl that is broken or too far from the API server', async () => {
    const { home, bin, find } = bareMachine();
    writeProgram(join(bin, 'kube-apiserver'), says('Kubernetes v1.34.3'));
    const kubectls = ['#!/bin/sh\nexit 1\n', says('Client Version: v1.32.4'), says('Client Version: v1.33.0')].map(
      (script, index) => writeProgram(join(home, `${index}`, 'kubectl'), script),
    );
    expect((await find('kubectl', { PATH: [...kubectls.map(dirname), bin].join(':') })).path).to.equal(kubectls[2]);
  });

  it('asks conda once, for conda-forge alone, when several processes need a tool', async () => {
    const { home, bin, cache, find } = bareMachine('mkdir', 'sleep');
    writeProgram(join(bin, 'mamba'), `#!/bin/sh\necho "$*" >> ${home}/calls; sleep 1; mkdir -p "$5/bin"\n`);
    const results = await Promise.all([find('helm'), find('helm'), find('helm')]);
    const prefix = join(cache, 'podferry/helm-conda');
    expect(results.map(({ path }) => path)).to.deep.equal(Array(3).fill(join(prefix, 'bin/helm')));
    expect(
      results.filter(({ output }) => output.includes('installing kubernetes-helm from conda-forge')),
    ).to.have.length(1);
    expect(readFileSync(join(home, 'calls'), 'utf8')).to.equal(
      `create --yes --quiet --prefix ${prefix} --override-channels --channel conda-forge kubernetes-helm\n`,
    );
  });

  it('without conda, downloads the control plane from its makers, once', () =>
    withReleases(unaltered, async (mirror, requests) => {
      const { find } = bareMachine('tar', 'gzip');
      expect(await run((await find('etcd', mirror)).path, [])).to.equal('released etcd\n');
      expect(requests.splice(0)).to.include.members([
        `/dl.k8s.io/release/v1.34.3/bin/linux/${GO_ARCH}/kube-apiserver.sha256`,
        '/github.com/etcd-io/etcd/releases/download/v3.6.5/SHA256SUMS',
      ]);
      expect(await run((await find('kube-scheduler', mirror)).path, [])).to.equal('released kube-scheduler v1.34.3\n');
      expect(requests).to.have.length(0);
    }));

  for (const [fault, file, body, message] of [
    ['a changed program', 'kubectl', 'something else', 'kubectl does not match its published checksum'],
    ['a page in place of a checksum', 'SHA256SUMS', '<html>Sign in</html>', 'SHA256SUMS holds no checksum for etcd-'],
    ['a missing file', 'kube-scheduler', undefined, 'kube-scheduler: Request failed with status code 404'],
  ]) {
    it(`refuses ${fault}, and starts afresh the next time`, async () => {
      let isFaulty = true;
      await withReleases(
        (name, genuine) => (isFaulty && name === file ? body : genuine),
        async (mirror) => {
          const { find } = bareMachine('tar', 'gzip');
          expect((await find('kube-apiserver', mirror)).output)
            .to.include(message)
            .and.include('no usable kube-apiserver is on PATH');
          isFaulty = false;
          expect(await run((await find('kubectl', mirror)).path, [])).to.equal('released kubectl v1.34.3\n');
        },
      );
    });
  }

  it('gives up an install when the sandbox is told to stop', async () => {
    const { home, bin, cache } = bareMachine('sleep', 'tar');
    writeProgram(join(bin, 'conda'), `#!/bin/sh\necho $$ > ${home}/pid; exec sleep 600\n`);
    const child = launchCli(['sandbox', '--provider', 'memory', '--dir', home], {
      PATH: bin,
      XDG_CACHE_HOME: cache,
      KUBEBUILDER_ASSETS: undefined,
    });
    const conda = await until(
      'conda',
      () => existsSync(join(home, 'pid')) && Number(readFileSync(join(home, 'pid'), 'utf8')),
    );
    child.kill('SIGTERM');
    expect(await child.exited).to.equal(0);
    expect(child.output).not.to.include('releases');
    await until('conda to end', () => !isAlive(conda));
  });

  it('says what a tool needs when it cannot be had, and does not mix two Slurms', async () => {
    const { bin, find } = bareMachine();
    writeProgram(join(bin, 'sbatch'), says('only a client'));
    expect((await find('sbatch')).output)
      .to.include('no usable sbatch')
      .and.include('this needs apt-get on PATH');
  });
});
