import { basename } from 'node:path';
import { pause } from '#lib/common/time.js';
import { allProcesses } from '../support/index.js';

/** The runner, its helpers, Apptainer's FUSE helpers, and what a pod lingers in. */
const OF_A_POD = /^(podferry-\w+|runner\.cjs|squashfuse\w*|fuse-overlayfs|86400)$/;

/** Those on the whole machine, since an orphan does not show whose it was. */
export const processesOfPods = () =>
  allProcesses().filter(({ words }) => words.slice(0, 4).some((word) => OF_A_POD.test(basename(word))));

/** The processes of pods that are not among the `earlier` ones, and that do not end in time. */
export async function processesLeft(earlier, limitMs) {
  const isNew = ({ pid }) => !earlier.some((other) => other.pid === pid);
  for (const deadline = Date.now() + limitMs; ; await pause(1000)) {
    const left = processesOfPods().filter(isNew);
    if (left.length === 0 || Date.now() > deadline) return left.map(({ pid, words }) => `${pid} ${words[0]}`);
  }
}
