import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { run } from '#lib/testing/host/run.js';
import { podferryImage } from '#lib/testing/network/node-images.js';
import { python } from '../../network/site.js';
import { descendantsOf, freePort, IDLE, inNamespace, ready, ROOT, sh, startSandbox } from '../../support/index.js';
import { alternate } from '../rounds.js';

const SECONDS = 3;
const CONNECTIONS = 1000;
const ECHOES_PER_QUARTER = 25;
const [STREAM_PORT, ECHO_PORT] = [7000, 7001];

/** One port sends for ever, and the other echoes. */
const SERVER = `
import os, selectors, socket, threading
block = os.urandom(1 << 18)
def send(peer):
    try:
        while True: peer.sendall(block)
    except OSError: peer.close()
def sender():
    server = socket.create_server(('', ${STREAM_PORT}))
    while True: threading.Thread(target=send, args=(server.accept()[0],)).start()
threading.Thread(target=sender).start()
server = socket.create_server(('', ${ECHO_PORT}), backlog=4096)
waiting = selectors.DefaultSelector()
waiting.register(server, selectors.EVENT_READ)
while True:
    for key, _ in waiting.select():
        if key.fileobj is server: waiting.register(server.accept()[0], selectors.EVENT_READ)
        elif data := key.fileobj.recv(4096): key.fileobj.sendall(data)
        else: waiting.unregister(key.fileobj).fileobj.close()`;

const pythonReader = (host) => `
import socket, time
peer = socket.create_connection(('${host}', ${STREAM_PORT}))
block, total, end = bytearray(1 << 18), 0, time.time() + ${SECONDS}
while time.time() < end: total += peer.recv_into(block)
print(total / ${SECONDS}e6)`;

/** All that the runner does for the network, without the wait for a stand-in. Its agent is the program in argv[1]. */
const SET_UP = `
import { serveDirect } from '#lib/runner/network/direct.js';
import { Gateway } from '#lib/runner/network/gateway.js';
const began = performance.now();
const gateway = await Gateway.start([]);
const direct = await serveDirect('127.0.0.1');
await gateway.assign('198.51.100.1', ['198.51.100.2']);
console.log(performance.now() - began);
direct.close();
gateway.stop();`;

/** Gives MB/s. It runs here, and as text in a real pod. */
async function nodeReader(open, host, port, seconds) {
  let total = 0;
  const socket = open(port, host).on('data', (chunk) => {
    total += chunk.length;
  });
  await new Promise((resolve) => socket.once('data', () => setTimeout(resolve, seconds * 1000)));
  socket.destroy();
  return total / seconds / 1e6;
}

/** Runs as text in a real pod. For each line of input, it echoes a kilobyte that many times on every connection. */
async function holder(require, host, port, count) {
  const sockets = Array.from({ length: count }, () => require('net').connect(port, host));
  const echo = (socket) => new Promise((resolve) => socket.once('data', resolve).write(Buffer.alloc(1024)));
  for await (const line of require('readline').createInterface({ input: process.stdin })) {
    for (let round = 0; round < Number(line); round += 1) await Promise.all(sockets.map(echo));
    console.log('done');
  }
}

async function setUpMs() {
  const args = ['--input-type=module', '--eval', SET_UP, join(ROOT, 'dist/lib/runner/runner.cjs')];
  return Number(await run('unshare', ['--map-root-user', process.execPath, ...args], { cwd: ROOT }));
}

function procFile(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, 'utf8');
  } catch {
    return '';
  }
}

/** The resident megabytes of each kind of process that a connection from the cluster passes. */
function memoryOf({ nodePid, executorPid, providerOptions }) {
  const running = (pids, words) => pids.filter((pid) => procFile(pid, 'cmdline').includes(words.join('\0')));
  const kilobytes = (pid) => Number(/VmRSS:\s*(\d+)/.exec(procFile(pid, 'status'))[1]);
  const megabytes = (kind, pids) => {
    if (pids.length === 0) throw new Error(`found no process of the ${kind}`);
    return [kind, Math.round((Math.max(...pids.map(kilobytes)) * 1024) / 1e6)];
  };
  const processes = {
    standIn: running(descendantsOf(process.pid), ['main.js', 'stand-in']),
    node: [nodePid],
    executor: [executorPid],
    runner: running(readdirSync('/proc'), ['runner.cjs', providerOptions.directory]),
  };
  return Object.fromEntries(Object.entries(processes).map(([kind, pids]) => megabytes(kind, pids)));
}

/** The memory of all those processes together, after each quarter of the echoes. */
async function holdConnections(t, sandbox, address) {
  const code = `(${holder})(require, '${address}', ${ECHO_PORT}, ${CONNECTIONS})`;
  const child = t.spawn(['exec', '-i', 'real', '--', 'node', '-e', code]);
  const answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const totals = [];
  console.error(`  without connections: ${JSON.stringify(memoryOf(sandbox))}`);
  for (const quarter of [1, 2, 3, 4]) {
    child.stdin.write(`${ECHOES_PER_QUARTER}\n`);
    if ((await answers.next()).done) throw new Error(`the connections broke: ${child.stderr.read()}`);
    const memory = memoryOf(sandbox);
    console.error(`  after quarter ${quarter}: ${JSON.stringify(memory)}`);
    totals.push(Object.values(memory).reduce((sum, each) => sum + each));
  }
  child.kill();
  return totals;
}

/** Gives the server's address. */
async function startPods(t, { clusterNode }) {
  const readinessProbe = { tcpSocket: { port: ECHO_PORT }, periodSeconds: 2, timeoutSeconds: 10 };
  await t.pod({ containers: [python(SERVER, { readinessProbe })] }, { name: 'server' });
  await t.pod({ containers: [python('import signal; signal.pause()')] }, { name: 'peer' });
  await t.pod({ containers: [sh(IDLE, { image: await podferryImage() })], nodeName: clusterNode }, { name: 'real' });
  const [server] = await Promise.all(['server', 'peer', 'real'].map((pod) => t.wait(ready, pod)));
  return server.status.podIP;
}

async function throughputs(t, address, rounds) {
  const inPod = async (pod, ...command) => {
    const { code, stdout, stderr } = await t.kubectl(['exec', pod, '--', ...command]);
    if (code !== 0) throw new Error(`the reader in ${pod} failed: ${stderr}`);
    return Number(stdout);
  };
  const portForward = async () => {
    const port = await freePort();
    const child = t.spawn(['port-forward', 'server', `${port}:${STREAM_PORT}`]);
    await once(child.stdout, 'data');
    return nodeReader(connect, '127.0.0.1', port, SECONDS).finally(() => child.kill());
  };
  const fromCluster = `(${nodeReader})(require('net').connect, '${address}', ${STREAM_PORT}, ${SECONDS})`;
  const ways = {
    loopback: () => inPod('server', 'python3', '-c', pythonReader('127.0.0.1')),
    site: () => inPod('peer', 'python3', '-c', pythonReader(address)),
    portForward,
    link: () => inPod('real', 'node', '-e', `${fromCluster}.then(console.log)`),
  };
  const of = await alternate(ways, rounds, async (measure) => ({ 'MB/s': await measure() }));
  return (way) => of(way, 'MB/s');
}

/** The cluster network, beside a real kubelet. It needs root. */
export async function network({ rounds }) {
  const setUps = await alternate({ runner: setUpMs }, rounds, async (measure) => ({ ms: await measure() }));
  const sandbox = await startSandbox({ provider: 'slurm', network: true, as: 'nobody', debianImage: true });
  return inNamespace(sandbox, undefined, async (t) => {
    const address = await startPods(t, sandbox);
    const memory = await holdConnections(t, sandbox, address);
    const speedOf = await throughputs(t, address, rounds);
    return [
      { id: 'networkSetUp', size: 1, values: setUps('runner', 'ms') },
      { id: 'networkSite', size: 1, values: speedOf('site'), baselines: speedOf('loopback') },
      { id: 'networkLink', size: 1, values: speedOf('link'), baselines: speedOf('portForward') },
      { id: 'networkMemory', size: CONNECTIONS, values: memory.slice(-1), baselines: memory.slice(0, 1) },
    ];
  }).finally(() => sandbox.stop());
}
