// `npm run test:root -- speed`: prints the figures of docs/network.md. It measures, and judges nothing.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { Gateway } from '#lib/runner/network/gateway.js';
import { podferryImage } from '#lib/testing/network/node-images.js';
import { freePort, IDLE, inNamespace, ready, ROOT, sh } from '../support/index.js';
import { python, startNetworkSandbox } from './site.js';

const ROUNDS = 5;
const SECONDS = 2;
const CONNECTIONS = 1000;

/** Port 7000 sends for ever, and port 7001 echoes. */
const SERVER = `
import selectors, socket, threading
def send(peer):
    block = bytes(1 << 18)
    try:
        while True: peer.sendall(block)
    except OSError: peer.close()
def sender():
    server = socket.create_server(('', 7000))
    while True: threading.Thread(target=send, args=(server.accept()[0],)).start()
threading.Thread(target=sender).start()
server = socket.create_server(('', 7001), backlog=4096)
waiting = selectors.DefaultSelector()
waiting.register(server, selectors.EVENT_READ)
while True:
    for key, _ in waiting.select():
        if key.fileobj is server: waiting.register(server.accept()[0], selectors.EVENT_READ)
        elif data := key.fileobj.recv(4096): key.fileobj.sendall(data)
        else: waiting.unregister(key.fileobj).fileobj.close()`;

const pythonReader = (host) => `
import socket, time
peer, block, total, end = socket.create_connection(('${host}', 7000)), bytearray(1 << 18), 0, time.time() + ${SECONDS}
while time.time() < end: total += peer.recv_into(block)
print(total / ${SECONDS}e6)`;

/** Runs here, and as text in a real pod. */
async function read(open, host, port, seconds) {
  let total = 0;
  const socket = open(port, host).on('data', (chunk) => {
    total += chunk.length;
  });
  await new Promise((resolve) => socket.once('data', () => setTimeout(resolve, seconds * 1000)));
  socket.destroy();
  return total / seconds / 1e6;
}

/** Runs as text in a real pod: keeps its connections open, and echoes a kilobyte on each for every line of input. */
async function hold(require, host, count) {
  const sockets = Array.from({ length: count }, () => require('net').connect(7001, host));
  const echo = (socket) => new Promise((resolve) => socket.once('data', resolve).write(Buffer.alloc(1024)));
  for await (const line of require('readline').createInterface({ input: process.stdin })) {
    for (let round = 0; round < Number(line); round += 1) await Promise.all(sockets.map(echo));
    console.log('done');
  }
}

const median = (values) => Math.round(values.toSorted((a, b) => a - b)[values.length >> 1]);

async function setUpMs() {
  const began = performance.now();
  const gateway = await Gateway.start([]);
  await gateway.assign('198.51.100.1', ['198.51.100.2']);
  gateway.stop();
  return performance.now() - began;
}

/** The resident memory of this sandbox's node, executor, runners and stand-ins, in MB. */
function memory(sandbox) {
  const megabytes = (pid) => Math.round(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1] / 1024);
  const largest = (pattern) =>
    Math.max(
      ...String(execFileSync('pgrep', ['-f', pattern]))
        .trim()
        .split('\n')
        .map(megabytes),
    );
  const runner = largest(`runner.cjs ${sandbox.providerOptions.directory}`);
  return {
    node: megabytes(sandbox.nodePid),
    executor: megabytes(sandbox.executorPid),
    runner,
    standIn: largest(`${ROOT}.* stand-in$`),
  };
}

async function measure(t, sandbox) {
  const readinessProbe = { tcpSocket: { port: 7001 }, periodSeconds: 2 };
  await t.pod({ containers: [python(SERVER, { readinessProbe })] }, { name: 'server' });
  await t.pod({ containers: [python('import time; time.sleep(3600)')] }, { name: 'peer' });
  await t.pod(
    { containers: [sh(IDLE, { image: await podferryImage() })], nodeName: sandbox.clusterNode },
    { name: 'real' },
  );
  const [{ status }] = await Promise.all(['server', 'peer', 'real'].map((pod) => t.wait(ready, pod)));
  const port = await freePort();
  await once(t.spawn(['port-forward', 'server', `${port}:7000`]).stdout, 'data');
  const inPod = async (pod, ...command) => Number((await t.kubectl(['exec', pod, '--', ...command])).stdout);
  const nodeReader = `(${read})(require('net').connect, '${status.podIP}', 7000, ${SECONDS}).then(console.log)`;
  const rows = {
    'set-up, ms': setUpMs,
    'loopback, MB/s': () => inPod('server', 'python3', '-c', pythonReader('127.0.0.1')),
    'within the site, MB/s': () => inPod('peer', 'python3', '-c', pythonReader(status.podIP)),
    'port-forward, MB/s': () => read(connect, '127.0.0.1', port, SECONDS),
    'through the link, MB/s': () => inPod('real', 'node', '-e', nodeReader),
  };
  const samples = Object.fromEntries(Object.keys(rows).map((row) => [row, []]));
  for (let round = 0; round < ROUNDS; round += 1) {
    for (const [row, sample] of Object.entries(rows)) samples[row].push(await sample());
  }
  console.table(Object.fromEntries(Object.entries(samples).map(([row, values]) => [row, median(values)])));

  const held = { before: memory(sandbox) };
  const holder = t.spawn([
    'exec',
    '-i',
    'real',
    '--',
    'node',
    '-e',
    `(${hold})(require, '${status.podIP}', ${CONNECTIONS})`,
  ]);
  for (const step of [1, 2, 3, 4]) {
    holder.stdin.write('20\n');
    await once(holder.stdout, 'data');
    held[`${CONNECTIONS} connections, ${step * 20} echoes on each`] = memory(sandbox);
  }
  console.table(held);
}

// An agent is the runner's bundle, which `Gateway` takes to be the program that is running.
process.argv[1] = `${ROOT}dist/lib/runner/runner.cjs`;
const sandbox = await startNetworkSandbox();
await inNamespace(sandbox, undefined, (t) => measure(t, sandbox)).finally(() => sandbox.stop());
