import { pause } from '#lib/common/time.js';

const LOOK_EVERY_MS = 5000;
/** Slurm 22.05 says so of a job with steps that is cancelled just before slurmctld stops, whatever the steps run. */
const KILL_FAILED = /^(\S+) Kill task failed$/gm;

/** Plays the site's administrator: resumes the nodes that Slurm has drained after a kill, and gives how often. */
export async function resumeDrainedNodes(slurm, note, signal) {
  let resumed = 0;
  while (!signal.aborted) {
    try {
      const reasons = await slurm.run('sinfo', ['--noheader', '--Node', '--partition=main', '--format=%N %E']);
      for (const [, node] of reasons.matchAll(KILL_FAILED)) {
        await slurm.run('scontrol', ['update', `NodeName=${node}`, 'State=RESUME']);
        note(`resumed the drained node ${node}`);
        resumed += 1;
      }
    } catch {
      // slurmctld is stopped.
    }
    await pause(LOOK_EVERY_MS, signal);
  }
  return resumed;
}
