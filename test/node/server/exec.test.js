import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { PassThrough, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { expect } from 'chai';
import { together, until } from '../../support/index.js';
import {
  clientNode,
  control,
  data,
  kubectlInTerminal,
  recorder,
  settled,
  spdyExec,
  spdyHeaders,
  u32,
  webSocket,
} from './clients.js';
import { aborted, startBench, textOf, withBench } from './harness.js';

const V4 = 'v4.channel.k8s.io';
const V5 = 'v5.channel.k8s.io';

/** Copies its input, says its command on stderr, and exits with the last argument. */
const cat = {
  async exec(_container, command, { stdin, stdout, stderr }) {
    if (stdin) await pipeline(stdin, stdout, { end: false });
    stderr?.write(JSON.stringify(command));
    return Number(command.at(-1));
  },
};

/** Hooks that do nothing until they are cancelled; `call` gives the streams and signal once it is made. */
function idle() {
  let seen;
  const exec = (_container, _command, streams, { signal }) =>
    new Promise(() => {
      seen = { ...streams, signal };
    });
  return { exec, call: () => until('the hook to be called', () => seen) };
}

describe('exec and attach', () => {
  const it = together(6);
  let bench;
  before(async () => {
    bench = await startBench();
  });
  after(() => bench.stop());

  it('carries binary input to its end, both outputs, exact arguments and the exit code', async () => {
    const input = randomBytes(3_000_000);
    const command = ['a b', '', '&x=ü?#%2F+\n', '7'];
    const { code, bytes, stderr } = await bench.t.kubectl(
      ['exec', '-i', await bench.pod(cat), '--', ...command],
      input,
    );
    expect({ code, same: bytes.equals(input), stderr }).to.eql({
      code: 7,
      same: true,
      stderr: `${JSON.stringify(command)}command terminated with exit code 7\n`,
    });
  });

  it('fails kubectl when the hook throws or gives no valid exit code', async () => {
    for (const [exec, text] of [
      [() => Promise.reject(new Error('the link broke')), 'the link broke'],
      [async () => undefined, 'no valid exit code'],
    ]) {
      const { code, stderr } = await bench.t.kubectl(['exec', await bench.pod({ exec }), '--', 'x']);
      expect({ code, said: stderr.includes(text) }, stderr).to.eql({ code: 1, said: true });
    }
  });

  it('fails kubectl when the connection to the node is cut', () =>
    withBench({}, async (own) => {
      const sockets = [];
      const relay = createServer((caller) => {
        const node = connect(own.port, '127.0.0.1');
        sockets.push(...[caller, node].map((socket) => socket.on('error', () => undefined)));
        caller.pipe(node).pipe(caller);
      });
      await once(relay.listen(0, '127.0.0.1'), 'listening');
      try {
        await own.t.api('PATCH', `/api/v1/nodes/${own.name}/status`, {
          status: { daemonEndpoints: { kubeletEndpoint: { Port: relay.address().port } } },
        });
        const pod = await own.pod({
          exec: (_container, _command, { stdout }) => new Promise(() => stdout.write('begun')),
        });
        const child = own.t.spawn(['exec', pod, '--', 'x']);
        await child.stdout.pipe(recorder()).match(/begun/);
        sockets.forEach((socket) => socket.end());
        expect(await once(child, 'close')).to.eql([1, null]);
      } finally {
        relay.close();
      }
    }));

  it('gives a terminal its size and each change', async () => {
    const pod = await bench.pod({
      async exec(_container, _command, { stdout, stderr, resize }) {
        for await (const { columns, rows } of resize) {
          stdout.write(`size ${columns}x${rows} ${typeof stderr}\r\n`);
          if (rows === 50) return 3;
        }
      },
    });
    const terminal = await kubectlInTerminal(bench.cluster, ['-n', bench.t.name, 'exec', '-it', pod, '--', 'x']);
    await terminal.screen.match(/size 100x30 undefined/);
    await terminal.resize(50);
    expect(await terminal.exited).to.equal(3);
  });

  it('attaches', async () => {
    const pod = await bench.pod({
      attach: async (container, { stdin, stdout }) => void stdout.write(`${container} got ${await textOf(stdin)}`),
    });
    expect(await bench.t.kubectl(['attach', '-iq', pod], 'hello')).to.include({ code: 0, stdout: 'main got hello' });
  });

  it("serves client-node's Exec", async () => {
    const [{ exec }, pod, stdout] = [await clientNode(bench.cluster), await bench.pod(cat), recorder()];
    const status = await new Promise((resolve, reject) => {
      exec
        .exec(
          bench.t.name,
          pod,
          'main',
          ['3'],
          stdout,
          new PassThrough(),
          Readable.from([Buffer.from('hi')]),
          false,
          resolve,
        )
        .catch(reject);
    });
    expect([stdout.text, status.details.causes]).to.eql(['hi', [{ reason: 'ExitCode', message: '3' }]]);
  });

  it('speaks each WebSocket protocol', async () => {
    const path = bench.path('exec', await bench.pod(cat), 'command=3&error=1');
    const message = 'command terminated with non-zero exit code: 3';
    const details = { causes: [{ reason: 'ExitCode', message: '3' }] };
    const status = JSON.stringify({ metadata: {}, status: 'Failure', reason: 'NonZeroExitCode', message, details });
    for (const protocol of [V5, V4, 'v4.base64.channel.k8s.io', 'channel.k8s.io', 'base64.channel.k8s.io', undefined]) {
      const { closed } = await webSocket(bench, path, protocol);
      expect(await closed, protocol).to.eql([
        [2, ''],
        [2, '["3"]'],
        [3, protocol?.startsWith('v') ? status : message],
      ]);
    }
  });

  it('ends the input at a v5 half-close, and at an orderly close before v5', async () => {
    const { peer, closed } = await webSocket(
      bench,
      bench.path('exec', await bench.pod(cat), 'command=0&input=1&output=1'),
      V5,
    );
    for (const message of ['\0hi', '\xff\0']) peer.send(Buffer.from(message, 'latin1'));
    expect(await closed).to.eql([
      [1, ''],
      [1, 'hi'],
      [3, '{"metadata":{},"status":"Success"}'],
    ]);

    const hooks = idle();
    const old = await webSocket(bench, bench.path('exec', await bench.pod(hooks), 'command=0&input=1'), V4);
    old.peer.send(Buffer.from('\0file'));
    old.peer.close();
    const { stdin, signal } = await hooks.call();
    expect(await textOf(stdin)).to.equal('file');
    await aborted(signal);
  });

  it('speaks the older SPDY protocols, and echoes pings', async () => {
    const peer = await spdyExec(
      bench,
      await bench.pod(cat),
      'input=1&output=1&tty=1',
      ['stdin', 'stdout'],
      `${V5}, v2.channel.k8s.io`,
    );
    peer.socket.write(Buffer.concat([control(6, u32(7)), control(9, u32(1, 1000)), data(peer.stdin.id, 'hi', true)]));
    expect([peer.protocol, await textOf(peer.stdout)]).to.eql(['v2.channel.k8s.io', 'hi']);
    expect(await textOf(peer.error))
      .to.include('no valid exit code')
      .and.not.include('{');
    expect(peer.controls).to.deep.include({ type: 6, id: 7 });
    peer.socket.destroy();
  });

  it('refuses before the upgrade, in words that kubectl shows', async () => {
    const [pod, waiting] = [await bench.pod(cat), await bench.pod(cat, { state: { waiting: {} } })];
    const post = async (path, headers = spdyHeaders(V4)) =>
      Object.values(await bench.get(path, { method: 'POST', headers })).join(' ');
    const good = bench.path('exec', pod, 'command=0&output=1');
    expect(await post(bench.path('exec', pod, 'command=0'))).to.equal(
      '400 you must specify at least 1 of stdin, stdout, stderr',
    );
    expect(await post(bench.path('exec', pod, 'output=1'))).to.equal('400 you must specify a command');
    expect(await post(bench.path('exec', 'absent', 'output=1'))).to.equal('404 pod does not exist');
    expect(await post(good.replace('/main', '/another-uid/main'))).to.equal('404 pod does not exist');
    expect(await post(bench.path('attach', waiting, 'output=1'))).to.equal('500 container not found ("main")');
    expect(await post(good, {})).to.match(/^400 Upgrade request required/);
    expect(await post(good, spdyHeaders(''))).to.match(/^400 .*X-Stream-Protocol-Version is required/);
    expect(await post(good, spdyHeaders('v9'))).to.match(/^403 .*unable to negotiate/);
    expect(await post(good, { Connection: 'Upgrade', Upgrade: 'websocket' })).to.match(/^400 unable to upgrade/);
  });

  it('names the hook that a provider lacks', () =>
    withBench({ provider: {} }, async (own) => {
      const pod = await own.pod();
      for (const [hook, args] of Object.entries({
        logs: ['logs', pod],
        exec: ['exec', pod, '--', 'x'],
        attach: ['attach', pod],
        portForward: ['port-forward', pod, ':80'],
      })) {
        const { code, stderr } = await own.t.kubectl(args);
        expect({ code, said: stderr.includes(`does not support ${hook}`) }, stderr).to.eql({ code: 1, said: true });
      }
    }));

  it('cancels the hook when kubectl is killed', async () => {
    for (const options of [[], ['-i']]) {
      const hooks = idle();
      const child = bench.t.spawn(['exec', ...options, await bench.pod(hooks), '--', 'x']);
      const { signal } = await hooks.call();
      child.kill('SIGKILL');
      await aborted(signal);
    }
  });

  it('ends a command that leaves its input unread', async () => {
    const peer = await spdyExec(bench, await bench.pod({ exec: async () => 0 }), 'input=1', ['stdin']);
    await new Promise((resolve) => peer.socket.write(data(peer.stdin.id, Buffer.alloc(16_000_000)), resolve));
    expect(JSON.parse(await textOf(peer.error)).status).to.equal('Success');
    peer.socket.destroy();
  });

  for (const [transport, upload] of Object.entries({
    async SPDY(pod, chunk) {
      const { socket, stdin } = await spdyExec(bench, pod, 'input=1', ['stdin']);
      return {
        send: () => socket.write(data(stdin.id, chunk)),
        unsent: () => socket.writableLength,
        drop: () => socket.destroy(),
      };
    },
    async WebSocket(pod, chunk) {
      const { peer } = await webSocket(bench, bench.path('exec', pod, 'command=x&input=1'), V4);
      return { send: () => peer.send(chunk), unsent: () => peer.bufferedAmount, drop: () => peer.terminate() };
    },
  })) {
    it(`holds back unread ${transport} input, and still notices a hang-up behind it`, async () => {
      const hooks = idle();
      const { send, unsent, drop } = await upload(await bench.pod(hooks), Buffer.alloc(1 << 16));
      const { stdin, signal } = await hooks.call();
      for (let count = 0; count < 400; count += 1) send();
      await until('the input to fill', () => stdin.readableLength >= stdin.readableHighWaterMark);
      await bench.get('/healthz');
      expect(stdin.readableLength).to.be.below(1 << 20);
      expect(unsent()).to.be.above(0);
      drop();
      await aborted(signal);
      expect({ destroyed: stdin.destroyed, ended: stdin.readableEnded }).to.eql({ destroyed: true, ended: false });
    });
  }

  it('holds back output for a slow reader, and loses none of it', async () => {
    const [chunk, chunks] = [Buffer.alloc(1 << 16), 1000];
    let written = 0;
    const exec = async (_container, _command, { stdout }) => {
      for (; written < chunks; written += 1) if (!stdout.write(chunk)) await once(stdout, 'drain');
      return 0;
    };
    const child = bench.t.spawn(['exec', await bench.pod({ exec }), '--', 'x']);
    const exited = once(child, 'close');
    expect(await settled(() => written)).to.be.below(chunks);
    let read = 0;
    for await (const bytes of child.stdout) read += bytes.length;
    expect([read, await exited]).to.eql([chunks * chunk.length, [0, null]]);
  });

  it('tells the caller of an idle stream, and of a node that stops', () =>
    withBench({ streamIdleSeconds: 2 }, async (own) => {
      const quiet = await spdyExec(own, await own.pod(idle()), 'output=1', ['stdout']);
      expect(JSON.parse(await textOf(quiet.error))).to.include({
        status: 'Failure',
        message: 'the stream was idle for 2 s',
      });
      const hooks = idle();
      const { closed } = await webSocket(own, own.path('exec', await own.pod(hooks), 'command=x&output=1'), V4);
      await hooks.call();
      await own.server.stop();
      expect((await closed).at(-1)[1]).to.include('the node is shutting down');
      await quiet.closed;
    }));
});
