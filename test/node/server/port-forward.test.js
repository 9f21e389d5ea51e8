import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { PassThrough } from 'node:stream';
import { expect } from 'chai';
import { together, until } from '../../support/index.js';
import { clientNode, control, data, kubectlForward, recorder, spdy, u32, webSocket } from './clients.js';
import { startBench, textOf } from './harness.js';

const PORTS = { echo: 7, echoAtEnd: 8, greeting: 9, closed: 10 };
const SERVICES = {
  [PORTS.echo]: (socket) => socket.pipe(socket),
  [PORTS.echoAtEnd]: async (socket) => socket.end(Buffer.concat(await socket.pipe(new PassThrough()).toArray())),
  [PORTS.greeting]: (socket) => socket.resume().end('hello'),
};

describe('port-forward', () => {
  const it = together(6);
  const servers = new Map();
  let bench;
  before(async () => {
    bench = await startBench();
    for (const [port, serve] of Object.entries(SERVICES)) {
      const server = createServer({ allowHalfOpen: true }, (socket) => serve(socket.on('error', () => undefined)));
      await once(server.listen(0, '127.0.0.1'), 'listening');
      servers.set(Number(port), server);
    }
  });
  after(async () => {
    await bench.stop();
    await Promise.all([...servers.values()].map((server) => once(server.close(), 'close')));
  });

  /** A pod with the services above, and the sockets that were opened to it. */
  async function servingPod() {
    const sockets = [];
    const name = await bench.pod({
      async portForward(port) {
        if (!servers.has(port)) throw new Error('connection refused');
        sockets.push(connect({ host: '127.0.0.1', port: servers.get(port).address().port, allowHalfOpen: true }));
        return sockets.at(-1);
      },
    });
    return {
      name,
      sockets,
      released: () => until('the sockets to close', () => sockets.every(({ destroyed }) => destroyed)),
    };
  }

  it('keeps parallel connections apart, and lets each direction end on its own', async () => {
    const pod = await servingPod();
    const forward = await kubectlForward(bench.t, pod.name, PORTS.echoAtEnd);
    await Promise.all(
      Array.from({ length: 10 }, async () => {
        const sent = randomBytes(500_000);
        expect(Buffer.concat(await forward.connect().end(sent).toArray()).equals(sent)).to.equal(true);
      }),
    );
    await pod.released();
  });

  it('ends a connection that the pod ends, and goes on', async () => {
    const pod = await servingPod();
    const forward = await kubectlForward(bench.t, pod.name, PORTS.greeting);
    for (let round = 0; round < 3; round += 1) expect(await textOf(forward.connect())).to.equal('hello');
    await pod.released();
  });

  it('closes its connections when kubectl is killed', async () => {
    const pod = await servingPod();
    const forward = await kubectlForward(bench.t, pod.name, PORTS.echo);
    const socket = forward.connect().on('error', () => undefined);
    socket.write('x');
    await once(socket, 'data');
    forward.child.kill('SIGKILL');
    await pod.released();
    socket.destroy();
  });

  it('tells kubectl why a port cannot be reached', async () => {
    const forward = await kubectlForward(bench.t, (await servingPod()).name, PORTS.closed);
    const socket = forward.connect().on('error', () => undefined);
    await forward.child.stderr.pipe(recorder()).match(/error forwarding port 10 to pod .*: connection refused/);
    socket.destroy();
  });

  it('pairs streams by request, and drops only the connection that is reset', async () => {
    const pod = await servingPod();
    const peer = await spdy(bench, bench.path('portForward', pod.name), 'portforward.k8s.io');
    const open = (streamType, requestID) => peer.open({ streamType, requestID, port: PORTS.echo });
    const [firstError, , second, first] = [open('error', 1), open('error', 2), open('data', 2), open('data', 1)];
    await until('both connections', () => pod.sockets.length === 2);
    peer.socket.write(Buffer.concat([control(3, u32(first.id, 5)), data(second.id, 'two', true)]));
    expect([await textOf(firstError), await textOf(second)]).to.eql(['', 'two']);
    await pod.released();
    peer.socket.destroy();
  });

  it("serves client-node's PortForward", async () => {
    const [{ portForward }, pod, input, output] = [
      await clientNode(bench.cluster),
      await servingPod(),
      new PassThrough(),
      recorder(),
    ];
    await portForward.portForward(bench.t.name, pod.name, [PORTS.echo], output, null, input);
    input.write('ping');
    await output.match(/^ping$/);
    input.end();
    await pod.released();
  });

  it('carries several ports on one WebSocket', async () => {
    const { name } = await servingPod();
    const messages = await (
      await webSocket(bench, bench.path('portForward', name, 'port=9,10'), 'v4.channel.k8s.io')
    ).closed;
    const channel = (index) =>
      messages
        .filter(([each]) => each === index)
        .map(([, text]) => text)
        .join('');
    expect([0, 1, 2].map(channel)).to.eql(['\x09\0hello', '\x09\0', '\x0a\0']);
    expect(channel(3)).to.include('connection refused');
    for (const query of ['', 'port=0', 'port=65536', 'port=http']) {
      expect(await webSocket(bench, bench.path('portForward', name, query)).catch(String), query).to.include('400');
    }
  });
});
