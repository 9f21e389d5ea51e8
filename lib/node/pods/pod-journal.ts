import { withFields } from '../../common/logger.js';
import type { Logger, Pod, PodEvent } from '../../provider/index.js';
import { conditionOf, HANDED_OVER, STATUS_KNOWN } from './conditions.js';
import { DEADLINE_EXCEEDED, didStart, statusesOf } from './container-status.js';
import { warning } from './notices.js';
import type { PodState } from './pod-state.js';
import type { PodTools } from './pod-tools.js';

/** A provider whose every report is wrong in a new way must not fill the memory or the pod's events. */
const MOST_SAID_ONCE = 64;

/** Tells of one pod: events for its user, and milestones in the log for the operator. */
export class PodJournal {
  readonly #state: PodState;
  readonly #tools: PodTools;
  #said: Set<string> | undefined;
  #lastWaitReason: string | undefined;

  constructor(state: PodState, tools: PodTools) {
    this.#state = state;
    this.#tools = tools;
  }

  get log(): Logger {
    const { namespace, name, uid } = this.#state.pod.metadata;
    return withFields(this.#tools.logger, { pod: `${namespace}/${name}`, uid });
  }

  say(event: PodEvent): void {
    if (!this.#state.gone) this.#tools.events.onPod(this.#state.pod, event);
  }

  /** True if it had not been said before. */
  sayOnce(event: PodEvent): boolean {
    this.#said ??= new Set();
    if (this.#said.has(event.message) || this.#said.size >= MOST_SAID_ONCE) return false;
    this.#said.add(event.message);
    this.say(event);
    return true;
  }

  /** Says why the pod cannot be handed over yet. */
  waits(events: PodEvent[]): void {
    for (const event of events) this.say(event);
    const [first] = events;
    if (!first || first.reason === this.#lastWaitReason) return;
    this.#lastWaitReason = first.reason;
    this.log.info('a pod waits', { reason: first.reason, detail: first.message });
  }

  /** Tells what a status write has made known. */
  wrote(before: Pod, after: Pod): void {
    this.#tellStarts(before, after);
    this.#tellDoubt(before, after);
    if (after.status?.phase !== before.status?.phase) this.#tellPhase(before, after);
  }

  #tellStarts(before: Pod, after: Pod): void {
    const started = (pod: Pod): ReturnType<typeof statusesOf> =>
      [...statusesOf(pod.status), ...(pod.status?.ephemeralContainerStatuses ?? [])].filter(didStart);
    const known = started(before).map(({ containerID }) => containerID);
    for (const { name, containerID } of started(after)) {
      if (known.includes(containerID)) continue;
      this.say({ type: 'Normal', reason: 'Started', message: `Started container ${name}`, container: name });
    }
  }

  #tellDoubt(before: Pod, after: Pod): void {
    const { status, reason = '', message = '' } = conditionOf(after, STATUS_KNOWN) ?? {};
    if (status !== 'False' || reason === conditionOf(before, STATUS_KNOWN)?.reason) return;
    this.say(warning(reason, message));
    this.log.info("a pod's state is unknown", { reason });
  }

  #tellPhase(before: Pod, after: Pod): void {
    const { phase, reason, message = '' } = after.status ?? {};
    const statuses = statusesOf(after.status);
    const place = conditionOf(after, HANDED_OVER)?.message;
    if (before.status?.phase === 'Pending' && statuses.some(didStart)) {
      const createdAt = Date.parse(after.metadata.creationTimestamp ?? '');
      this.#tools.telemetry.podStarted(Math.max(0, Date.now() - createdAt) / 1000);
    }
    if (phase === 'Running') return this.log.info('a pod is running', { place });
    if (phase === 'Pending') return;
    if (statuses.length === 0) this.log.info('a pod was refused', { reason, detail: message });
    else this.log.info('a pod ended', { phase, place, reason, detail: message || undefined });
    const isSaid = this.#state.report?.events?.some((event) => event.reason === reason);
    if (phase !== 'Failed' || !reason || isSaid) return;
    this.say({ type: reason === DEADLINE_EXCEEDED.reason ? 'Normal' : 'Warning', reason, message });
  }
}
