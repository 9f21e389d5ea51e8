import { spawn } from 'node:child_process';
import { messageOf } from '../../common/logger.js';
import { endingOf } from './agent-process.js';
import { Gateway } from './gateway.js';

/** Addresses that are kept for documentation. The trial's packets never leave its own namespaces. */
const POD_ADDRESS = '198.51.100.1';
const TARGET = { address: '198.51.100.2', port: 80 };
const TRIAL_MS = 10_000;
const CLIENT = `require('net').connect(${TARGET.port}, '${TARGET.address}').on('data', () => process.exit(0))`;

/** Sets a gateway up, and takes one connection through it. */
async function tryGateway(): Promise<void> {
  const gateway: Gateway = await Gateway.start([], (news) => {
    if (news.is !== 'syn') return;
    const admitted = gateway.agent.socketFrom({ do: 'admit', syn: news.syn });
    admitted.then((socket) => socket.end('hello')).catch(() => undefined);
  });
  try {
    await gateway.assign(POD_ADDRESS, []);
    const args = [`--net=${gateway.namespace}`, process.execPath, '--eval', CLIENT];
    const ending = await endingOf(spawn('nsenter', args, { timeout: TRIAL_MS }));
    if (ending !== 'exit code 0') throw new Error(`a connection did not pass the pod's gateway: ${ending}`);
  } finally {
    gateway.stop();
  }
}

/** `runner.cjs --network-check`: prints one line on whether this host can give pods the cluster network. */
export async function checkNetwork(): Promise<number> {
  if (process.getuid?.() !== 0) {
    const child = spawn('unshare', ['--map-root-user', ...process.argv], { stdio: ['ignore', 'inherit', 'pipe'] });
    const ending = await endingOf(child);
    if (!ending.startsWith('exit code')) console.log(`the compute node allows no user namespace: ${ending}`);
    return ending === 'exit code 0' ? 0 : 1;
  }
  try {
    await tryGateway();
    console.log('the compute node can give pods the cluster network');
    return 0;
  } catch (error) {
    console.log(messageOf(error));
    return 1;
  }
}
