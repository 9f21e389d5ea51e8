import { hasEnded } from '../../pod-spec/pods.js';
import type { Pod, PodEvent, PodReport } from '../../provider/index.js';
import { withoutNumbers } from './write-pacer.js';

/** Picks from one pod's reports the events that have not been recorded yet. */
export class ReportEvents {
  #lastSequence: number | undefined;
  #lastWait: string | undefined;

  newIn(report: PodReport, pod: Pod): PodEvent[] {
    // An earlier process has most likely recorded the routine events of a pod that it left running or ended.
    const isCatchingUp = this.#lastSequence === undefined && pod.status?.phase !== 'Pending';
    const last = this.#lastSequence ?? -Infinity;
    const fresh = (report.events ?? []).filter(({ sequence }) => sequence > last);
    this.#lastSequence = fresh.reduce((highest, { sequence }) => Math.max(highest, sequence), last);
    const wait = this.#newWait(report, pod);
    if (isCatchingUp) return hasEnded(pod) ? [] : fresh.filter(({ type }) => type === 'Warning');
    return wait ? [...fresh, wait] : fresh;
  }

  /** A new reason to wait is an event, unless the same is said as a failure or as an event of the provider's. */
  #newWait({ waiting, failure, events = [] }: PodReport, pod: Pod): PodEvent | undefined {
    if (!waiting) return undefined;
    const gist = withoutNumbers(waiting.message);
    const isKnown = gist === this.#lastWait || gist === withoutNumbers(pod.status?.message);
    this.#lastWait = gist;
    const isSaid = events.some(({ reason, message }) => reason === waiting.reason && message === waiting.message);
    return isKnown || isSaid || failure ? undefined : { type: 'Normal', ...waiting };
  }
}
