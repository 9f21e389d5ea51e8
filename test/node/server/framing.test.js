import { once } from 'node:events';
import { deflateSync } from 'node:zlib';
import { expect } from 'chai';
import fc from 'fast-check';
import { LIMITS } from '#lib/node/server/limits.js';
import { DICTIONARY } from '#lib/node/server/streams/spdy-dictionary.js';
import { FrameDecoder } from '#lib/node/server/streams/spdy-frames.js';
import { HeaderCodec } from '#lib/node/server/streams/spdy-headers.js';
import { until } from '../../support/index.js';
import { control, data, headerBlock, spdy, spdyExec, synStream, u32, webSocket } from './clients.js';
import { startBench, textOf } from './harness.js';

const RUNS = { seed: 31, numRuns: 300 };
const bytes = (maxLength) => fc.uint8Array({ maxLength }).map((array) => Buffer.from(array));
const streamId = fc.integer({ min: 1, max: 2 ** 31 - 1 });
const headers = fc.dictionary(fc.stringMatching(/^[a-z]{1,12}$/), fc.string({ unit: 'grapheme', maxLength: 40 }), {
  maxKeys: 5,
});

/** A frame on the wire, and what it should decode to. */
const validFrame = fc.oneof(
  fc
    .tuple(streamId, bytes(300), fc.boolean())
    .map(([id, payload, fin]) => [data(id, payload, fin), { type: 'data', id, data: payload, fin }]),
  fc.tuple(streamId, bytes(50)).map(([id, block]) => [synStream(id, block), { type: 'open', id, block, fin: false }]),
  streamId.map((id) => [control(3, u32(id, 5)), { type: 'reset', id }]),
  streamId.map((id) => [control(6, u32(id)), { type: 'ping', id }]),
  fc.tuple(fc.constantFrom(4, 7, 9, 77), bytes(20)).map(([type, body]) => [control(type, body), undefined]),
);

const damaged = (wire) =>
  fc.tuple(wire, fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 4 })).map(([whole, changes]) => {
    const copy = Buffer.from(whole);
    for (const [at, value] of changes) copy[at % copy.length] = value;
    return copy;
  });

function decodeInPieces(wire, cuts) {
  const decoder = new FrameDecoder();
  const edges = [0, ...cuts.map((cut) => cut % (wire.length + 1)).sort((a, b) => a - b), wire.length];
  return edges.slice(1).flatMap((end, index) => [...decoder.decode(wire.subarray(edges[index], end))]);
}

/** Data comes in as many pieces as the network made, so it is compared byte by byte. */
const flattened = (frames) =>
  frames.flatMap((frame) =>
    frame.type === 'data'
      ? [...[...frame.data].map((byte) => `${frame.id}:${byte}`), ...(frame.fin ? [`${frame.id}:fin`] : [])]
      : JSON.stringify(frame),
  );

describe('the SPDY framer', () => {
  it("has the specification's dictionary", () => {
    // A zlib stream names its dictionary by its Adler-32.
    expect([DICTIONARY.length, deflateSync('', { dictionary: DICTIONARY }).toString('hex', 2, 6)]).to.eql([
      1423,
      'e3c6a7c2',
    ]);
  });

  it('decodes any frames, however they are cut', () => {
    fc.assert(
      fc.property(fc.array(validFrame), fc.array(fc.nat()), (frames, cuts) => {
        const decoded = decodeInPieces(Buffer.concat(frames.map(([wire]) => wire)), cuts);
        expect(flattened(decoded)).to.eql(flattened(frames.flatMap(([, frame]) => frame ?? [])));
      }),
      RUNS,
    );
  });

  it('gives damaged input the same verdict however it is cut, and never trips over it', () => {
    const wire = damaged(
      fc.array(validFrame, { minLength: 1 }).map((frames) => Buffer.concat(frames.map(([each]) => each))),
    );
    const verdict = (input, cuts) => {
      try {
        return flattened(decodeInPieces(input, cuts));
      } catch (error) {
        return expect(error.message).to.include('SPDY') && error.message;
      }
    };
    fc.assert(
      fc.property(fc.oneof(wire, bytes(200)), fc.array(fc.nat()), (input, cuts) => {
        expect(verdict(input, cuts)).to.eql(verdict(input, []));
      }),
      { ...RUNS, numRuns: 2000 },
    );
  });

  it('reads a run of header blocks from one zlib stream', () =>
    fc.assert(
      fc.asyncProperty(fc.array(headers), async (blocks) => {
        const codec = new HeaderCodec();
        for (const [index, block] of blocks.entries())
          expect([...(await codec.decode(headerBlock(block, index === 0)))]).to.eql(Object.entries(block));
        codec.close();
      }),
      { ...RUNS, numRuns: 100 },
    ));

  it('reads or refuses any header block, and never hangs', () => {
    const block = fc.oneof(
      damaged(headers.map((each) => headerBlock(each, true))),
      bytes(60),
      bytes(60).map((plain) => deflateSync(plain)),
    );
    return fc.assert(
      fc.asyncProperty(fc.array(block, { maxLength: 3 }), async (blocks) => {
        const codec = new HeaderCodec();
        for (const each of blocks)
          await codec.decode(each).catch((error) => expect(error.message).to.include('SPDY header block'));
        codec.close();
      }),
      RUNS,
    );
  });
});

describe('malformed streams', () => {
  const QUERY = 'command=x&input=1&output=1&tty=1';
  let bench, pod, bystander;
  let running = 0;
  before(async () => {
    bench = await startBench();
    pod = await bench.pod({
      async exec(_container, _command, { stdin, stdout }, { signal }) {
        running += 1;
        await once(stdin.pipe(stdout), 'finish', { signal }).finally(() => {
          running -= 1;
        });
        return 0;
      },
      portForward: () => new Promise(() => undefined),
    });
    bystander = await spdyExec(bench, pod, 'input=1&output=1', ['stdin', 'stdout']);
  });
  after(() => bench.stop());
  const lastComplaint = () => bench.logged.findLast(({ message }) => message === 'Closed a stream connection').error;
  const opening = (id, streamType) => synStream(id, headerBlock({ streamType }, id <= 2));

  for (const [what, wire, complaint] of [
    ['another version', u32(0x80020001, 0), 'not of SPDY version 3'],
    ['an oversized control frame', u32(0x80030001, LIMITS.controlFrameBytes + 1), 'larger than'],
    ['a short control frame', control(1, u32(1)), 'too short'],
    ['headers that are not zlib', synStream(1, Buffer.from('nonsense')), 'cannot be read'],
    [
      'headers that inflate past the limit',
      synStream(1, headerBlock({ a: 'a'.repeat(5_000_000) }, true)),
      'larger than',
    ],
    ['an even stream id', opening(2, 'error'), 'odd and rising'],
    ['a stream that was not asked for', opening(1, 'stderr'), 'had not asked for'],
    [
      'a resize that is not JSON',
      Buffer.concat([
        ...['error', 'stdin', 'stdout', 'resize'].map((type, at) => opening(2 * at + 1, type)),
        data(7, 'x}'),
      ]),
      'resize message',
    ],
  ]) {
    it(`closes a SPDY connection with ${what}`, async () => {
      const peer = await spdy(bench, bench.path('exec', pod, QUERY));
      peer.socket.removeAllListeners('data').write(wire);
      await peer.closed;
      expect(lastComplaint()).to.include(complaint);
    });
  }

  it('closes a WebSocket with a bad half-close, an endless resize or an oversized message', async () => {
    for (const [message, complaint] of [
      [Buffer.of(255), 'half-close'],
      [Buffer.alloc(LIMITS.resizeMessageBytes + 2, 4), 'resize message'],
      [Buffer.alloc(LIMITS.webSocketMessageBytes + 1), 'Max payload size'],
    ]) {
      const { peer, closed } = await webSocket(bench, bench.path('exec', pod, QUERY), 'v5.channel.k8s.io');
      peer.on('error', () => undefined).send(message);
      await closed;
      expect(lastComplaint()).to.include(complaint);
    }
  });

  it('refuses streams past the limit of a connection', async () => {
    const peer = await spdy(bench, bench.path('portForward', pod), 'portforward.k8s.io');
    for (let at = 0; at <= LIMITS.streamsPerConnection; at += 1)
      peer.open({ streamType: at % 2 ? 'data' : 'error', requestID: at >> 1, port: 80 });
    await until('every answer', () => peer.controls.length > LIMITS.streamsPerConnection);
    expect(peer.controls.filter(({ type }) => type === 3)).to.eql([
      { type: 3, id: 2 * LIMITS.streamsPerConnection + 1 },
    ]);
    peer.socket.destroy();
  });

  it('outlives damaged conversations, leaves nothing running, and never disturbs another caller', async () => {
    const opens = ['error', 'stdin', 'stdout', 'resize'].map((type, at) => opening(2 * at + 1, type));
    const whole = Buffer.concat([
      ...opens,
      data(7, '{"Width":1,"Height":2}'),
      control(6, u32(1)),
      data(3, 'hello', true),
      control(3, u32(5, 5)),
    ]);
    await fc.assert(
      fc.asyncProperty(damaged(fc.constant(whole)), async (wire) => {
        const peer = await spdy(bench, bench.path('exec', pod, QUERY));
        peer.socket.removeAllListeners('data').end(wire);
        await peer.closed;
      }),
      { ...RUNS, numRuns: 100 },
    );
    bystander.socket.write(data(bystander.stdin.id, 'still here', true));
    expect(await textOf(bystander.stdout)).to.equal('still here');
    bystander.socket.destroy();
    await until(
      'every call to end',
      async () => running === 0 && !/open_requests.* [1-9]/.test(await bench.metrics.text()),
    );
  });
});
