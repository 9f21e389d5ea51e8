import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { expect } from 'chai';
import { NetworkSession } from '#lib/common/network/session.js';
import { connectTcp, readLine } from '#lib/common/network/streams.js';
import { dialDirect, serveDirect } from '#lib/runner/network/direct.js';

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

  it('are reset, and do not seem complete, when their session breaks', async () => {
    const { session, server } = await throughSession();
    session.close();
    expect(await failureOf(buffer(server))).to.equal('ECONNRESET');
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

  it('go between runners only with the key', async () => {
    const [inPod, server] = await socketPair();
    const calls = [];
    const direct = await serveDirect('127.0.0.1', async (call) => {
      calls.push(call.port);
      return call.port === 80 ? inPod : 'refused';
    });
    cleanUps.push(direct.close);
    const call = { from: '10.0.0.1', to: '10.0.0.2', port: 80 };
    expect(await failureOf(dialDirect({ ...direct.route, key: 'another' }, call))).to.equal(
      'the connection was closed',
    );
    expect(await dialDirect(direct.route, { ...call, port: 81 })).to.equal('refused');
    server.end('the server speaks first');
    expect(String(await buffer(await dialDirect(direct.route, call)))).to.equal('the server speaks first');
    expect(calls).to.deep.equal([81, 80]);
  });
});
