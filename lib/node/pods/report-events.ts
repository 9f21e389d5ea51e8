import { hasEnded } from '../../pod-spec/pods.js';
import type { Pod, PodEvent, PodReport } from '../../provider/index.js';

/** Picks from one pod's reports the events that have not been recorded yet. */
export class ReportEvents {
  #lastSequence: number | undefined;
  #lastWaiting: string | undefined;

  newIn({ events = [], waiting }: PodReport, pod: Pod): PodEvent[] {
    // An earlier process has most likely recorded the routine events of a pod that it left running or ended.
    const isCatchingUp = this.#lastSequence === undefined && pod.status?.phase !== 'Pending';
    const last = this.#lastSequence ?? -Infinity;
    const fresh = events.filter(({ sequence }) => sequence > last);
    const isNewWait = waiting && waiting.message !== this.#lastWaiting && waiting.message !== pod.status?.message;
    this.#lastSequence = Math.max(last, ...fresh.map(({ sequence }) => sequence));
    this.#lastWaiting = waiting?.message;
    if (isCatchingUp) return hasEnded(pod) ? [] : fresh.filter(({ type }) => type === 'Warning');
    return isNewWait ? [...fresh, { type: 'Normal', ...waiting }] : fresh;
  }
}
