import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { PassThrough, Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { constants, deflateRawSync, deflateSync } from 'node:zlib';
import { WebSocket } from 'ws';
import { DICTIONARY } from '#lib/node/server/streams/spdy-dictionary.js';
import { until } from '../../support/index.js';
import { textOf } from './harness.js';

export const u32 = (...values) => Buffer.from(Uint32Array.from(values).buffer).swap32();
export const control = (type, body, flags = 0) =>
  Buffer.concat([u32(0x80030000 + type, (flags << 24) + body.length), body]);
export const data = (id, bytes, fin = false) =>
  Buffer.concat([u32(id, (Number(fin) << 24) + Buffer.byteLength(bytes)), Buffer.from(bytes)]);
export const synStream = (id, block) => control(1, Buffer.concat([u32(id, 0), Buffer.alloc(2), block]));

export function headerBlock(headers, isFirst) {
  const texts = Object.entries(headers)
    .flat()
    .map((text) => Buffer.from(String(text)));
  const plain = Buffer.concat([u32(texts.length / 2), ...texts.flatMap((text) => [u32(text.length), text])]);
  const finishFlush = constants.Z_SYNC_FLUSH;
  return isFirst ? deflateSync(plain, { finishFlush, dictionary: DICTIONARY }) : deflateRawSync(plain, { finishFlush });
}

export const spdyHeaders = (protocol) => ({
  Connection: 'Upgrade',
  Upgrade: 'SPDY/3.1',
  'X-Stream-Protocol-Version': protocol,
});

/** A SPDY caller that can say what kubectl never would. It shares no code with the node's framer. */
export async function spdy(bench, path, protocol = 'v4.channel.k8s.io') {
  const { reply, socket } = await bench.open(path, { method: 'POST', headers: spdyHeaders(protocol) });
  if (!socket) throw new Error(`${reply.statusCode} ${await textOf(reply)}`);
  const streams = new Map();
  const controls = [];
  let held = Buffer.alloc(0);
  socket.on('data', (chunk) => {
    for (held = Buffer.concat([held, chunk]); held.length >= 8 && held.length >= 8 + held.readUIntBE(5, 3);) {
      const body = held.subarray(8, 8 + held.readUIntBE(5, 3));
      if (held[0] & 0x80) controls.push({ type: held.readUInt16BE(2), id: body.readUInt32BE(0) });
      else streams.get(held.readUInt32BE(0))[held[4] & 1 ? 'end' : 'write'](body);
      held = held.subarray(8 + body.length);
    }
  });
  return {
    socket,
    controls,
    protocol: reply.headers['x-stream-protocol-version'],
    closed: new Promise((resolve) => socket.once('close', resolve)),
    /** Gives what the node sends on the new stream, with its `id`. */
    open(headers) {
      const id = 2 * streams.size + 1;
      socket.write(synStream(id, headerBlock(headers, id === 1)));
      return streams.set(id, Object.assign(new PassThrough(), { id })).get(id);
    },
  };
}

/** An exec over SPDY with its streams opened, by type. */
export async function spdyExec(bench, pod, query, types, protocol) {
  const peer = await spdy(bench, bench.path('exec', pod, `command=x&${query}`), protocol);
  return { ...peer, ...Object.fromEntries(['error', ...types].map((type) => [type, peer.open({ streamType: type })])) };
}

/** A WebSocket straight to the node. `closed` gives every message, as its channel and its text. */
export async function webSocket(bench, path, protocols) {
  const peer = new WebSocket(`wss://127.0.0.1:${bench.port}${path}`, protocols, {
    ...bench.admin,
    rejectUnauthorized: false,
  });
  const messages = [];
  peer.on('message', (bytes, isBinary) =>
    messages.push(isBinary ? [bytes[0], bytes.toString('latin1', 1)] : [bytes[0] - 48, atob(String(bytes).slice(1))]),
  );
  const closed = new Promise((resolve) => peer.once('close', () => resolve(messages)));
  await once(peer, 'open');
  return { peer, messages, closed };
}

/** A Writable that keeps its text, and waits for a pattern in it. */
export function recorder() {
  const sink = new Writable({
    write: (chunk, _encoding, done) => {
      sink.text += chunk;
      done();
    },
  });
  sink.text = '';
  sink.match = (pattern) =>
    until(
      () => `${pattern} in ${JSON.stringify(sink.text)}`,
      () => pattern.exec(sink.text),
    );
  return sink;
}

/** client-node's own clients, as the administrator. */
export async function clientNode({ kubeconfig }) {
  const { Attach, Exec, KubeConfig, PortForward } = await import('@kubernetes/client-node');
  const config = new KubeConfig();
  config.loadFromFile(kubeconfig);
  return { exec: new Exec(config), attach: new Attach(config), portForward: new PortForward(config) };
}

/** Runs kubectl in a terminal of 100 by 30, which `resize` changes. Its arguments must need no quoting. */
export async function kubectlInTerminal({ kubectl, kubeconfig }, args) {
  const script = `stty cols 100 rows 30; tty; exec "$KUBECTL" ${args.join(' ')}`;
  const env = {
    ...process.env,
    SHELL: '/bin/sh',
    KUBECTL: kubectl,
    KUBECONFIG: kubeconfig,
    KUBECACHEDIR: `${kubeconfig}.cache`,
  };
  const child = spawn('script', ['--quiet', '--return', '--command', script, '/dev/null'], {
    env,
    timeout: 90_000,
    killSignal: 'SIGKILL',
  });
  const screen = child.stdout.pipe(recorder());
  const exited = once(child, 'close').then(([code]) => code);
  const [device] = await screen.match(/\/dev\/pts\/\d+/);
  return {
    screen,
    exited,
    type: (text) => child.stdin.write(text),
    resize: (rows) => once(spawn('stty', ['-F', device, 'rows', rows]), 'close'),
  };
}

/** Starts `kubectl port-forward`, and gives the process and a way to connect through it. */
export async function kubectlForward(t, pod, port) {
  const child = t.spawn(['port-forward', '--address=127.0.0.1', pod, `:${port}`]);
  const [, local] = await child.stdout.pipe(recorder()).match(/127\.0\.0\.1:(\d+)/);
  return {
    child,
    port: Number(local),
    connect: () => connect({ host: '127.0.0.1', port: Number(local), allowHalfOpen: true }),
  };
}

/** Waits until a count has begun to rise and then stands still, and gives it. */
export async function settled(count) {
  for (let before = 0; ; await sleep(500)) {
    const now = await count();
    if (now > 0 && now === before) return now;
    before = now;
  }
}
