import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { Duplex } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { callerKey } from '#lib/common/network/caller-key.js';
import { NetworkSession } from '#lib/common/network/session.js';
import { connectTcp, readLine, reset, splice } from '#lib/common/network/streams.js';
import { dialDirect, serveDirect } from '#lib/runner/network/direct.js';
import { RelaySocket } from '#lib/runner/network/relay-socket.js';
import { Router } from '#lib/runner/network/router.js';
import { freePort } from '../support/index.js';

const failureOf = (promise) =>
  promise.then(
    () => 'no failure',
    (error) => error.code ?? error.message,
  );

describe("pods' connections", () => {
  const cleanUps = [];
  afterEach(() => cleanUps.splice(0).forEach((cleanUp) => cleanUp()));

  /** Both ends of a TCP connection. */
  async function socketPair() {
    const server = createServer({ allowHalfOpen: true, pauseOnConnect: true });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const [near, [far]] = await Promise.all([
      connectTcp({ host: '127.0.0.1', port: server.address().port }),
      once(server, 'connection'),
    ]);
    server.close();
    cleanUps.push(() => [near, far].forEach((socket) => socket.destroy()));
    return [near, far.on('error', () => undefined)];
  }

  /** A caller's end and a server's end, with a session between them. */
  async function throughSession() {
    const [[near, far], [dialled, server]] = await Promise.all([socketPair(), socketPair()]);
    const session = new NetworkSession(near, 'node', () => Promise.reject(new Error('not here')));
    const peer = new NetworkSession(far, 'peer', async () => ({ connection: dialled }));
    return { session, peer, server, caller: (await session.call({ do: 'api' })).connection };
  }

  it('pass whole, and each direction ends on its own', async () => {
    const { caller, server } = await throughSession();
    const data = randomBytes(3 << 20);
    caller.end(data);
    const chunks = [];
    await once(server.on('data', (chunk) => chunks.push(chunk)).resume(), 'end');
    server.end(Buffer.concat(chunks));
    expect((await buffer(caller)).equals(data)).to.equal(true);
  });

  it('pass whole through a reused buffer, to a reader that comes and goes', async () => {
    const [[writer, inbound], [outbound, reader]] = await Promise.all([socketPair(), socketPair()]);
    const relays = [inbound, outbound].map((socket) => RelaySocket.replace(socket));
    expect(relays.every((relay) => relay instanceof RelaySocket)).to.equal(true);
    const data = randomBytes(48 << 20);
    writer.write('{}\n');
    writer.end(data);
    await readLine(relays[0]);
    splice(...relays);
    const chunks = [];
    for await (const chunk of reader.iterator({ destroyOnReturn: false })) {
      if (chunks.push(chunk) % 20 === 1) await sleep(10);
    }
    expect(Buffer.concat(chunks).equals(data)).to.equal(true);
    reader.end('thanks');
    expect(String(await buffer(writer))).to.equal('thanks');
  });

  it('are reset, and do not seem complete, when their session breaks', async () => {
    const { session, server } = await throughSession();
    session.close();
    expect(await failureOf(buffer(server))).to.equal('ECONNRESET');
  });

  it('do not seem complete when they are cut with their last bytes unsent', async () => {
    const { caller, server } = await throughSession();
    server.end(Buffer.alloc(32 << 20));
    reset(server);
    expect(await failureOf(buffer(caller))).to.equal('the other end closed the connection');
  });

  it('pass on a reset that comes together with the last bytes', async () => {
    const { caller, server } = await throughSession();
    server.write('half an answer');
    server.resetAndDestroy();
    expect(await failureOf(buffer(caller))).to.equal('the other end closed the connection');
  });

  it('make the other end hold little for many slow readers, and still pass beside them', async () => {
    const [near, far] = await socketPair();
    const count = 100;
    const stalled = () => new Duplex({ read: () => undefined, write: () => undefined });
    const [dialled, server] = await socketPair();
    const session = new NetworkSession(near, 'node', () => Promise.reject(new Error('not here')));
    new NetworkSession(far, 'peer', async (call) => ({ connection: call.do === 'api' ? dialled : stalled() }));
    const block = Buffer.alloc(2 << 20);
    for (let opened = 0; opened < count; opened += 1) (await session.call({ do: 'accept' })).connection.write(block);
    (await session.call({ do: 'api' })).connection.end(block);
    expect(await buffer(server)).to.have.length(block.length);
    // Their own windows alone would let a megabyte each through.
    expect(far.bytesRead / count).to.be.below(400_000);
  });

  it("fail with the other end's reason", async () => {
    const { peer } = await throughSession();
    expect(await failureOf(peer.call({ do: 'api' }))).to.equal('not here');
  });

  it('end at a first line that is too long or no object, without quoting it', async () => {
    for (const [line, failure] of [
      ['x'.repeat(1 << 20), 'a message is too long'],
      ['{"token": secret}\n', 'a message is not a JSON object'],
      ['null\n', 'a message is not a JSON object'],
    ]) {
      const [near, far] = await socketPair();
      near.write(line);
      expect(await failureOf(readLine(far))).to.equal(failure);
    }
  });

  it("go between runners only with the key for the caller's own address", async () => {
    const [inPod, server] = await socketPair();
    const calls = [];
    const direct = await serveDirect('127.0.0.1', async (call) => {
      calls.push(call.port);
      return call.port === 80 ? inPod : 'refused';
    });
    cleanUps.push(direct.close);
    const call = { from: '10.0.0.1', to: '10.0.0.2', port: 80 };
    const route = { ...direct.route, key: callerKey(direct.route.key, call.from) };
    expect(await failureOf(dialDirect({ ...route, key: 'another' }, call))).to.equal('the connection was closed');
    expect(await failureOf(dialDirect(route, { ...call, from: '10.0.0.3' }))).to.equal('the connection was closed');
    expect(await dialDirect(route, { ...call, port: 81 })).to.equal('refused');
    server.end('the server speaks first');
    expect(String(await buffer(await dialDirect(route, call)))).to.equal('the server speaks first');
    expect(calls).to.deep.equal([81, 80]);
  });

  it("go through the cluster, with a warning, when the other pod's runner is out of reach", async () => {
    const route = { host: '127.0.0.1', port: await freePort(), key: 'k' };
    const [throughCluster] = await socketPair();
    const call = async ({ address, port, mayGoDirect }) =>
      mayGoDirect ? { direct: { address, port, route } } : { connection: throughCluster };
    const detours = [];
    const router = new Router({ node: { call }, ranges: ['10.0.0.0/8'], onDetour: (cause) => detours.push(cause) });
    expect(await router.dial('10.0.0.1', '10.0.0.2', 80)).to.equal(throughCluster);
    expect(detours.join()).to.include(`127.0.0.1:${route.port}`).and.include('ECONNREFUSED');
  });
});
