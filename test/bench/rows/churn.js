import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { until } from '../../support/index.js';
import { settle } from '../requests.js';
import { onStage } from '../stage.js';
import { openSockets } from '../usage.js';

const PROBE = new URL('../heap-probe.js', import.meta.url).href;
const STAGES = 10;
const WAVE = 500;

async function leftOver({ api, daemon }, file) {
  await settle(api);
  await rm(file, { force: true });
  process.kill(daemon.pid, 'SIGUSR2');
  const probed = JSON.parse(await until('the heap probe', () => readFile(file, 'utf8').catch(() => false)));
  return { ...probed, sockets: openSockets(daemon.pid) };
}

/**
 * Pods created and deleted in waves: what the node holds at the end, against what it held after the first tenth. It has
 * one round.
 */
export const churn = ({ churnPods: size }) =>
  onStage(undefined, async (stage) => {
    const file = join(stage.workspace.dir, 'heap.json');
    const subject = await stage.podferry({
      nodeArgs: ['--expose-gc', '--import', PROBE],
      env: { BENCH_HEAP_FILE: file },
    });
    const seen = [];
    for (let done = 0; seen.length < STAGES;) {
      const goal = Math.ceil((size * (seen.length + 1)) / STAGES);
      while (done < goal) {
        const names = await subject.start(Math.min(WAVE, goal - done));
        await subject.delete(names);
        done += names.length;
      }
      seen.push(await leftOver(subject, file));
      console.error(`  after ${done} pods: ${JSON.stringify(seen.at(-1))}`);
    }
    return ['heapMB', 'sockets', 'timers'].map((id) => ({
      id,
      size,
      values: [seen.at(-1)[id]],
      baselines: [seen[0][id]],
    }));
  });
