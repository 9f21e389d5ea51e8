import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { PassThrough, Readable, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls } from 'node:tls';
import { expect } from 'chai';
import { procFile } from '#lib/runner/process/process-tree.js';
import { RunnerClient } from '#lib/batch/control/runner-client.js';
import { IDLE, freePort, sh, together, until } from '../support/index.js';
import { inApptainer, node, onHost, trials } from './harness.js';

const MIB = 1024 * 1024;
const failureOf = (promise) =>
  promise.then(
    () => expect.fail('it succeeded'),
    (error) => error,
  );

describe("the runner's streams", () => {
  const { start } = trials(inApptainer);
  const it = together(4);
  const idlePod = async (container = sh(`trap "exit 0" TERM; echo up; ${IDLE}`), options = undefined) => {
    const trial = await start({ containers: [container] }, options);
    await Promise.all([trial.running(), trial.logged(/up/)]);
    return trial;
  };
  let idle;
  before(async () => {
    idle = await idlePod(sh(`echo up; ${IDLE}`, { workingDir: '/work', securityContext: { runAsUser: 1000 } }));
  });

  it("runs a command as the container's user, in its namespaces and working directory", async () => {
    const script =
      'echo $(id -u) $(pwd) $(hostname) $(cat /proc/1/comm) $(cat /dev/stdin); ' +
      'echo oops > /dev/stderr; echo to-log > /proc/1/fd/1; exit 9';
    expect(await idle.exec(['sh', '-c', script], { stdin: Readable.from([Buffer.from('in')]) })).to.eql({
      code: 9,
      stdout: '1000 /work p sh in\n',
      stderr: 'oops\n',
    });
    await idle.logged(/to-log/);
    expect(await idle.exec(['sh', '-c', 'kill -9 $$'])).to.include({ code: 137 });
    expect(await idle.exec(['sh', '-c', 'nothing'])).to.include({ code: 127 });
    expect((await failureOf(idle.exec(['nothing']))).message).to.include(
      'exec: "nothing": executable file not found in $PATH',
    );
    expect((await failureOf(idle.exec(['/etc/passwd']))).message).to.include('permission denied');
    expect(await failureOf(idle.exec(['true'], { name: 'other' }))).to.include({ code: 'NotFound' });
  });

  it('returns from a command that leaves a process behind, and lets that run', async () => {
    expect(await idle.exec(['sh', '-c', 'sleep 777 & echo done'])).to.include({ code: 0, stdout: 'done\n' });
    expect((await idle.exec(['ps'])).stdout).to.include('sleep 777');
  });

  it('kills a command whose caller has gone, even one that reads no input', async () => {
    const stdin = new PassThrough();
    const session = idle.open(['sh', '-c', 'sleep 888 & echo up; wait'], { stdin });
    stdin.write(Buffer.alloc(MIB));
    await session.shown(/up/);
    session.leave();
    expect(await failureOf(session.result)).to.include({ name: 'AbortError' });
    await until('the command to go', async () => !(await idle.exec(['ps'])).stdout.includes('sleep 888'));
  });

  it('holds a command back for a slow reader, and loses no byte either way', async () => {
    const block = randomBytes(MIB);
    const [sent, received] = [createHash('sha256'), createHash('sha256')];
    let blocks = 0;
    let release;
    const released = new Promise((resolve) => {
      release = resolve;
    });
    const stdin = new Readable({ read: () => void stdin.push(blocks++ < 100 ? sent.update(block) && block : null) });
    const stdout = new Writable({
      write: (chunk, _encoding, done) => void released.then(() => done(void received.update(chunk))),
    });
    const result = idle.directory.exec('main', ['cat'], { stdin, stdout }, new AbortController().signal);
    await until(
      'the input to stall',
      async () => blocks > 1 && blocks === (await sleep(500, blocks)) && blocks === (await sleep(500, blocks)),
    );
    expect(blocks).to.be.below(60);
    release();
    expect(await result).to.equal(0);
    await new Promise((resolve) => stdout.end(resolve));
    expect(received.digest('hex')).to.equal(sent.digest('hex'));
    expect(Number(/VmHWM:\s+(\d+)/.exec(procFile(idle.runner.pid, 'status'))[1]) * 1024).to.be.below(140 * MIB);
  });

  for (const [where, launcher] of [
    ['in Apptainer', inApptainer],
    ['on the host', onHost],
  ]) {
    it(`gives a command a terminal with a size, resizing and Ctrl-C, ${where}`, async () => {
      const trial = await idlePod(undefined, { launcher });
      const script =
        'trap "stty size" WINCH; trap "exit 7" INT; tty; stty size; echo "[$1]"; while :; do sleep 0.1; done';
      const session = trial.open(['sh', '-c', script, 'sh', '$(id) "'], {
        stdin: new PassThrough(),
        size: { columns: 100, rows: 30 },
      });
      await session.shown(/^\/dev\/pts\/\d+\r\n30 100\r\n\[\$\(id\) "\]\r\n/);
      session.resize.write({ columns: 120, rows: 40 });
      await session.shown(/40 120/);
      session.stdin.write('\x03');
      expect(await session.result).to.equal(7);
    });
  }

  it('ends the container by `kill 1`, and still answers that exec', async () => {
    const trial = await idlePod();
    expect((await trial.exec(['kill', '1'])).code).to.be.oneOf([0, 137]);
    expect((await trial.done()).ends.main.exitCode).to.equal(0);
  });

  for (const stdinOnce of [false, true]) {
    it(`attaches, and ${stdinOnce ? 'closes' : 'keeps'} the input when the caller ends it`, async () => {
      const trial = await idlePod(
        sh('echo up; while read line; do echo "got $line"; [ $line = last ] && exit 3; done; echo closed', {
          stdin: true,
          stdinOnce,
        }),
      );
      const first = trial.open(undefined, { stdin: Readable.from([Buffer.from('one\n')]) });
      await first.shown(stdinOnce ? /^got one\nclosed\n$/ : /^got one\n$/);
      if (!stdinOnce) await trial.open(undefined, { stdin: Readable.from([Buffer.from('last\n')]) }).result;
      await first.result;
      expect((await trial.done()).ends.main.exitCode).to.equal(stdinOnce ? 0 : 3);
    });
  }

  it('attaches to a container that has a terminal', async () => {
    const script =
      'trap "stty size" WINCH; [ -t 0 ] && echo up $$ $TERM; until read line; do :; done; echo "got $line"; exit 4';
    const trial = await idlePod(sh(script, { stdin: true, tty: true }));
    const session = trial.open(undefined, { stdin: new PassThrough(), size: { columns: 90, rows: 20 } });
    session.stdin.write('hi\n');
    await session.result;
    const { ends, logs } = await trial.done();
    expect(session.seen.stdout).to.include('got hi\r\n').and.include('20 90');
    expect([ends.main.exitCode, logs.main.split('\n')[0]]).to.eql([4, 'up 1 xterm\r']);
  });

  it('forwards a port, each direction ending on its own', async () => {
    const port = await freePort();
    const server = `
      const count = (socket) => {
        let size = 0;
        socket.on('data', (chunk) => (size += chunk.length)).on('end', () => socket.end('got ' + size)).write('hello ');
      };
      net.createServer({ allowHalfOpen: true }, count).listen(${port}, '127.0.0.1', () => console.log('up'));`;
    const trial = await idlePod(node(server), { launcher: onHost });
    const connection = await trial.directory.portForward(port);
    expect(await text(connection.end(Buffer.alloc(MIB)))).to.equal(`hello got ${MIB}`);
    expect((await failureOf(idle.directory.portForward(await freePort()))).message).to.include('ECONNREFUSED');
  });

  it('measures CPU and memory, of processes that have ended too', async () => {
    const burn =
      'sh -c "until [ \\$(cut -d\\  -f14 /proc/\\$\\$/stat) -ge 20 ]; ' +
      'do i=0; while [ \\$((i+=1)) -lt 9999 ]; do :; done; done"';
    const trial = await idlePod(
      sh(`${burn}; dd if=/dev/zero bs=40M count=1 | (head -c 1 >/dev/null; echo up; sleep 1000)`),
    );
    const [stats] = await trial.directory.stats();
    expect(stats.cpuSeconds).to.be.within(0.2, 10);
    expect(stats.memoryBytes).to.be.within(40 * MIB, 60 * MIB);
  });

  it("serves no one who lacks the pod's key", async () => {
    const { endpoint } = await idle.directory.status();
    expect((await failureOf(new RunnerClient(endpoint, randomBytes(32).toString('hex')).stop(0))).message).to.include(
      'cannot reach',
    );
    await once(connectTls({ ...endpoint, rejectUnauthorized: false }), 'error');
    await once(
      connect(endpoint)
        .on('error', () => undefined)
        .end('\0\0\0\0\x1e{"do":"stop","graceSeconds":0}')
        .resume(),
      'close',
    );
    expect(await idle.exec(['true'])).to.include({ code: 0 });
  });
});
