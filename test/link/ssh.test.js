import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect } from 'chai';
import { RemoteProvider } from 'podferry';
import { join as shellWords } from 'shlex';
import { isListening } from '#lib/testing/host/claims.js';
import { run } from '#lib/testing/host/run.js';
import { Workspace } from '#lib/testing/host/workspace.js';
import { findTool, isAlive, ROOT, together, until } from '../support/index.js';
import { context, failureOf, filesVolume, refOf, resolvedPod } from './link.js';

/**
 * As root, sshd wants an account and a folder that only its installation makes. So it runs as an account that only it
 * can see.
 */
async function startSshd(workspace, args) {
  const sshd = await findTool('sshd');
  if (process.getuid() !== 0) return { user: userInfo().username, daemon: workspace.start('sshd', sshd, args) };
  const passwd = await workspace.write('passwd', `visitor:*:4242:4242::${workspace.dir}:/bin/sh\n`);
  const script = 'mount --bind "$0" /etc/passwd && exec unshare --map-user=4242 --map-group=4242 "$@"';
  return {
    user: 'visitor',
    daemon: workspace.start('sshd', 'unshare', [
      '--map-root-user',
      '--mount',
      'sh',
      '-c',
      script,
      passwd,
      sshd,
      ...args,
    ]),
  };
}

describe('an executor over SSH', () => {
  const it = together(4);
  const path = process.env.PATH;
  let workspace, ssh, executor;

  before(async () => {
    workspace = await Workspace.open('ssh');
    process.env.PATH = dirname(await findTool('ssh')) + delimiter + path;
    const [port, hostKey, identityFile] = [
      await workspace.port(),
      join(workspace.dir, 'host'),
      join(workspace.dir, 'id'),
    ];
    for (const file of [hostKey, identityFile])
      await run(await findTool('ssh-keygen'), ['-q', '-t', 'ed25519', '-N', '', '-f', file]);
    const config = await workspace.write(
      'sshd_config',
      [
        `ListenAddress 127.0.0.1:${port}`,
        `HostKey ${hostKey}`,
        `AuthorizedKeysFile ${identityFile}.pub`,
        'StrictModes no',
        'UsePAM no',
        'PidFile none',
        `Banner ${await workspace.write('banner', 'Authorised users only\n')}`,
      ].join('\n'),
    );
    const { user, daemon } = await startSshd(workspace, ['-D', '-e', '-f', config]);
    await daemon.until(() => isListening(port));
    const knownHostsFile = await workspace.write(
      'known hosts',
      `[127.0.0.1]:${port} ${readFileSync(`${hostKey}.pub`, 'utf8')}`,
    );
    const module = join(ROOT, 'test/link/ssh-provider.js');
    executor = shellWords([
      process.execPath,
      join(ROOT, 'dist/lib/cli/main.js'),
      'executor',
      '--stdio',
      '--provider',
      module,
    ]);
    ssh = {
      host: '127.0.0.1',
      port,
      user,
      identityFile,
      knownHostsFile,
      configFile: 'none',
      command: `printf 'Welcome\\npodferry'; exec ${executor}`,
    };
  });
  after(() => {
    process.env.PATH = path;
    return workspace.close();
  });

  async function using(options, work, rest) {
    const provider = new RemoteProvider({ ssh: { ...ssh, ...options }, ...rest });
    return work(provider).finally(() => provider.close());
  }
  const pidOf = async (provider) => Number((await provider.nodeStatus(context())).capacity.pid);
  const nextPid = (provider) => until('a new executor', () => pidOf(provider).catch(() => undefined));

  it('carries calls, reports and streams past the noise of a login, and ends the executor when closed', async () => {
    const pid = await using({}, async (provider) => {
      const reports = [];
      provider.watchPods((report) => reports.push(report), context()).catch(() => undefined);
      await provider.createPod(resolvedPod('u1', { volumes: [filesVolume(randomBytes(2e6))] }), context());
      await until('the report', () => reports.some(({ uid }) => uid === 'u1'));
      const [pid, input, stdout] = [await pidOf(provider), randomBytes(8e6), new PassThrough()];
      const output = buffer(stdout);
      expect(
        await provider.exec(refOf('u1'), 'main', ['cat'], { stdin: Readable.from([input]), stdout }, context()),
      ).to.equal(7);
      stdout.end();
      expect(input.equals(await output)).to.equal(true);
      return pid;
    });
    await until('the executor to end', () => !isAlive(pid));
  });

  it('starts the executor again when it dies', () =>
    using({}, async (provider) => {
      const pid = await pidOf(provider);
      const watch = failureOf(provider.watchPods(() => undefined, context()));
      await provider.listPods(context());
      process.kill(pid, 'SIGKILL');
      expect((await watch).code).to.equal(undefined);
      expect(await nextPid(provider)).not.to.equal(pid);
    }));

  it('starts another when it falls silent, and the first then ends', () =>
    using(
      {},
      async (provider) => {
        const pid = await nextPid(provider);
        process.kill(pid, 'SIGSTOP');
        try {
          expect(await nextPid(provider)).not.to.equal(pid);
        } finally {
          process.kill(pid, 'SIGCONT');
        }
        await until('the first executor to end', () => !isAlive(pid));
      },
      { heartbeatSeconds: 1 },
    ));

  it('refuses a host key that is unknown or has changed, whatever the options say', async () => {
    const changed = `[127.0.0.1]:${ssh.port} ${readFileSync(`${ssh.identityFile}.pub`, 'utf8')}`;
    for (const [name, content] of Object.entries({ unknown: '', changed })) {
      const options = {
        knownHostsFile: await workspace.write(name, content),
        options: { StrictHostKeyChecking: 'no' },
      };
      expect((await using(options, (provider) => failureOf(pidOf(provider)))).message).to.include(
        'Host key verification failed',
      );
    }
  });

  it('shows why the command failed, and does not log in again for every call', () => {
    const logins = join(workspace.dir, 'logins');
    return using({ command: `echo >> ${logins}; no-such-podferry` }, async (provider) => {
      for (let calls = 0; calls < 20; calls += 1)
        expect((await failureOf(pidOf(provider))).message).to.match(/status 127.*no-such-podferry/);
      expect(readFileSync(logins).length).to.be.below(5);
    });
  });
});
