import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { PassThrough, Readable, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { expect } from 'chai';
import { ProviderError } from 'podferry';
import { until } from '../support/index.js';
import { aborted, closer, context, failureOf, LOG_OPTIONS, openLink, refOf } from './link.js';

const POD = refOf('u1');
const MIB = 1024 * 1024;

function collector() {
  const sink = new Writable({
    write: (chunk, _encoding, done) => {
      sink.text += chunk;
      setImmediate(done);
    },
  });
  return Object.assign(sink, { text: '' });
}

/** An endless source that counts what was taken from it. */
function firehose() {
  const source = new Readable({
    read: () => {
      source.bytes += 65536;
      source.push(Buffer.alloc(65536));
    },
  });
  return Object.assign(source, { bytes: 0 });
}

async function stalled(source) {
  let [last, same] = [0, 0];
  await until('the source to stall', () => {
    same = source.bytes > 0 && source.bytes === last ? same + 1 : 0;
    last = source.bytes;
    return same > 4;
  });
}

describe('streams over the link', () => {
  const later = closer();
  const link = async (...args) => later(await openLink(...args));

  it("gives a log with its options, and the provider's error when there is none", async () => {
    const { provider } = await link({
      async logs(pod, container, options) {
        if (container === 'other') throw new ProviderError('NotFound', 'no such log');
        return Readable.from([pod.uid, container, JSON.stringify(options)]);
      },
    });
    const options = { ...LOG_OPTIONS, tailLines: 0, sinceTime: '2026-01-01T00:00:00Z' };
    expect(await text(await provider.logs(POD, 'main', options, context()))).to.equal(
      `u1main${JSON.stringify(options)}`,
    );
    expect(await failureOf(provider.logs(POD, 'other', options, context()))).to.include({
      code: 'NotFound',
      message: 'no such log',
    });
    expect((await failureOf(provider.attach(POD, 'main', {}, context()))).code).to.equal('NotSupported');
  });

  it('passes on what a log gave before it broke, and then the error', async () => {
    async function* broken() {
      yield 'first';
      await new Promise(setImmediate);
      throw new Error('disk gone');
    }
    const { provider } = await link({ logs: async () => Readable.from(broken()) });
    const [log, sink] = [await provider.logs(POD, 'main', LOG_OPTIONS, context()), collector()];
    expect((await failureOf(pipeline(log, sink))).message).to.equal('disk gone');
    expect(sink.text).to.equal('first');
  });

  it('follows a quiet log, and notices on both sides when the connection dies in silence', async () => {
    const source = new PassThrough();
    const { provider, relay } = await link({ logs: async () => source }, { remote: { heartbeatSeconds: 0.25 } });
    const log = await provider.logs(POD, 'main', LOG_OPTIONS, context());
    setTimeout(() => source.write('late'), 1300);
    expect(String(await once(log, 'data'))).to.equal('late');
    relay.silence();
    expect((await failureOf(text(log))).message).to.match(/silent/);
    await until('the source to be destroyed', () => source.destroyed);
  });

  it('holds a log back for a reader that has stopped, and ends it when the reader leaves', async () => {
    const source = firehose();
    const { provider } = await link({ logs: async () => source });
    const log = await provider.logs(POD, 'main', LOG_OPTIONS, context());
    await stalled(source);
    expect(source.bytes).to.be.below(3 * MIB);
    log.destroy();
    await until('the source to be destroyed', () => source.destroyed);
  });

  it('runs a command past the end of its input, and gives the exit code after all output', async () => {
    const { provider } = await link({
      async exec(_pod, _container, command, { stdin, stdout, stderr, resize }) {
        const input = await text(stdin);
        for (let line = 0; line < 500; line += 1) stdout.write(input);
        stderr.write(`${command} ${resize}`);
        return 42;
      },
    });
    const streams = { stdin: Readable.from(['a', 'b']), stdout: collector(), stderr: collector() };
    expect(await provider.exec(POD, 'main', ['x', 'y z'], streams, context())).to.equal(42);
    expect([streams.stdout.writableEnded, streams.stderr.writableEnded]).to.deep.equal([false, false]);
    await Promise.all([streams.stdout, streams.stderr].map((sink) => once(sink.end(), 'finish')));
    expect([streams.stdout.text, streams.stderr.text]).to.deep.equal(['ab'.repeat(500), 'x,y z undefined']);
  });

  it('echoes 16 MiB intact', async () => {
    const { provider } = await link({
      exec: async (_pod, _container, _command, { stdin, stdout }) => (await pipeline(stdin, stdout, { end: false }), 0),
    });
    const [block, sent, received] = [randomBytes(MIB + 1), createHash('md5'), createHash('md5')];
    const stdin = Readable.from(Array.from({ length: 16 }, () => (sent.update(block), block)));
    const stdout = new Writable({ write: (chunk, _encoding, done) => (received.update(chunk), done()) });
    await provider.exec(POD, 'main', ['cat'], { stdin, stdout }, context());
    expect(received.digest('hex')).to.equal(sent.digest('hex'));
  });

  it('lets sizes and a cancellation pass an input that nobody reads', async () => {
    let seen;
    const { provider } = await link({
      attach: (_pod, _container, streams, { signal }) => {
        seen = { ...streams, signal };
        return aborted(signal);
      },
    });
    const [streams, stop] = [
      { stdin: firehose(), stdout: collector(), resize: new PassThrough({ objectMode: true }) },
      new AbortController(),
    ];
    const attached = failureOf(provider.attach(POD, 'main', streams, context({ signal: stop.signal })));
    await stalled(streams.stdin);
    expect(streams.stdin.bytes).to.be.below(3 * MIB);
    streams.resize.write({ columns: 80, rows: 24 });
    expect(await once(seen.resize, 'data')).to.deep.equal([{ columns: 80, rows: 24 }]);
    expect(seen.stderr).to.equal(undefined);
    stop.abort(new Error('enough'));
    expect((await attached).message).to.equal('enough');
    await aborted(seen.signal);
  });

  it('does not let half an upload look whole', async () => {
    let upload;
    const { provider } = await link({
      exec: (_pod, _container, _command, { stdin }) => {
        upload = text(stdin);
        return upload;
      },
    });
    const stdin = new PassThrough();
    const exec = failureOf(provider.exec(POD, 'main', ['tar'], { stdin }, context()));
    stdin.write('half');
    await until('the command', () => upload !== undefined);
    stdin.destroy();
    await Promise.all([exec, failureOf(upload)]);
  });

  it('fails a command, rather than give an exit code, when the executor goes away', async () => {
    const { provider, executor } = await link({ exec: () => new Promise(() => executor.close()) });
    expect((await failureOf(provider.exec(POD, 'main', ['x'], { stdout: collector() }, context()))).message).to.match(
      /link/,
    );
  });

  describe('a forwarded port', () => {
    async function forward(onSocket) {
      const server = createServer({ allowHalfOpen: true }, (socket) => onSocket(socket.on('error', () => undefined)));
      await once(server.listen(0, '127.0.0.1'), 'listening');
      later(server);
      const { provider } = await link({
        portForward: async (_pod, port) => connect({ port, host: '127.0.0.1', allowHalfOpen: true }),
      });
      return provider.portForward(POD, server.address().port, context());
    }

    it('answers after the caller has closed its half', async () => {
      const port = await forward((socket) => socket.on('end', () => socket.end(`got ${socket.bytesRead}`)).resume());
      expect(await text(port.end(Buffer.alloc(3 * MIB)))).to.equal(`got ${3 * MIB}`);
    });

    it('takes every byte after the pod has closed its half', async () => {
      let received;
      const port = await forward((socket) => {
        received = text(socket.end('bye'));
      });
      await once(port.resume(), 'end');
      port.end('x'.repeat(5 * MIB));
      expect((await received).length).to.equal(5 * MIB);
    });

    it("closes the pod's connection when the caller leaves", async () => {
      let far;
      const port = await forward((socket) => {
        far = socket.resume();
      });
      await until('the connection', () => far);
      port.destroy();
      await once(far, 'end');
      far.destroy();
    });
  });
});
