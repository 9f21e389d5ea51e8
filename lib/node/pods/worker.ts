import { messageOf } from '../../common/logger.js';
import { backoffMs, LONGEST_TIMER_MS } from '../../common/time.js';
import { retryAfterMs } from '../kube/api-error.js';
import { isNewer, readPod } from '../kube/objects.js';
import { sameJson } from '../kube/patch.js';
import type { Pod, PodReport } from '../../provider/index.js';
import { PodGoneError } from '../resolve/token-requester.js';
import { statusesOf } from './container-status.js';
import { releasePod, removePod, stopPod } from './ending.js';
import { nextStep, type Step } from './next-step.js';
import { FORCE_DELETED, warning } from './notices.js';
import { PodState } from './pod-state.js';
import type { PodTools } from './pod-tools.js';
import { ReportEvents } from './report-events.js';
import { StatusWriter } from './status-writer.js';
import { Handover } from './handover.js';

const RETRY = { firstMs: 250, longestMs: 15_000 };
/** A pod that reaches its provider quickly gets one status write, not two. One that does not shows as `ContainerCreating` after this long. */
const SLOW_CREATE_MS = 2000;
/** How long a hand-over, or a report of only where the pod is, waits for the next report to share its write. */
const NEXT_REPORT_MS = 250;
const FAILURE_REASONS: Partial<Record<Step['kind'], string>> = {
  tend: 'FailedUpdatePod',
  stop: 'FailedKillPod',
  release: 'FailedKillPod',
};

const tellsOnlyPlace = (report: PodReport | undefined): boolean =>
  !report || !(report.containers.length > 0 || report.waiting || report.done || report.failure);

const resolvesAlike = ({ metadata: a }: Pod, { metadata: b }: Pod): boolean =>
  sameJson([a.generation, a.labels, a.annotations], [b.generation, b.labels, b.annotations]);

/** Takes one pod, by UID, from wherever it is to wherever it should be, one step at a time. */
export class PodWorker {
  readonly #tools: PodTools;
  readonly state: PodState;
  readonly #handover: Handover;
  readonly #writer: StatusWriter;
  readonly #reportEvents = new ReportEvents();
  #current: { kind: Step['kind']; abort: AbortController; done: Promise<void> } | undefined;
  #retry: { kind: Step['kind']; failures: number; at: number } | undefined;
  #timer: NodeJS.Timeout | undefined;
  #onForgotten: (() => void) | undefined;
  #stopped = false;

  /** `isNew` says that the pod arrived while this process was watching, so no earlier one can have handed it over. */
  constructor(pod: Pod, tools: PodTools, isNew: boolean) {
    this.#tools = tools;
    this.state = new PodState(pod, tools.node, isNew);
    this.#handover = new Handover(this.state, tools, isNew, () => {
      this.#markStale();
      this.#advance();
    });
    this.#writer = new StatusWriter(this.state, tools, {
      written: (written) => this.#takeOwnWrite(written),
      reread: () => this.#reread(),
    });
  }

  start(): void {
    if (this.state.handedOver) this.#writer.schedule();
    this.#advance();
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.#current?.abort.abort();
    this.#writer.stop();
    this.#handover.release();
    await Promise.all([this.#current?.done, this.#writer.idle]);
  }

  /** A copy from the API server, which may be older than the one held. */
  takePod(pod: Pod): void {
    if (isNewer(pod, this.state.pod)) this.#replacePod(pod);
  }

  /** The API server no longer has the pod, of which `last` is its final copy. `onForgotten` hears when the provider has none either. */
  takeDeletion(last?: Pod, onForgotten = this.#onForgotten): void {
    const { pod, gone, released } = this.state;
    // Pod garbage collection marks a pod Failed before it deletes it, so it is the containers that tell.
    const wasRunning = statusesOf((last ?? pod).status).some(({ state }) => state?.running);
    if (!gone && !released && wasRunning) {
      this.#tools.logger.warn(FORCE_DELETED.message, { pod: `${pod.metadata.namespace}/${pod.metadata.name}` });
      this.#tools.events.onNode(FORCE_DELETED);
    }
    this.state.gone = true;
    this.#onForgotten = onForgotten;
    this.#writer.stop();
    this.#advance();
  }

  /** Resolves when no status write is under way. */
  async written(): Promise<void> {
    await this.#writer.idle;
  }

  takeReport(report: PodReport): void {
    const state = this.state;
    if (!state.takeReport(report)) return;
    for (const event of this.#reportEvents.newIn(report, state.pod))
      if (!state.gone) this.#tools.events.onPod(state.pod, event);
    if (state.handedOver) this.#writer.schedule(tellsOnlyPlace(report) ? NEXT_REPORT_MS : 0);
    this.#advance();
  }

  /** The provider's list has the pod although `deletePod` succeeded: a create was still in flight. */
  takeLeftover(): void {
    this.state.released = false;
    this.state.removed = false;
    this.#advance();
  }

  takeAbsence(listedAt: number): void {
    const { lost, inDoubtUntil } = this.state;
    if (this.state.noteMissing(listedAt)) this.#tools.listSoon();
    if (this.state.lost !== lost) this.#writer.schedule();
    else if (inDoubtUntil === 0) return;
    this.#advance();
  }

  #takeOwnWrite(pod: Pod): void {
    if (isNewer(pod, this.state.pod)) this.state.takePod(pod);
    this.#advance();
  }

  #replacePod(pod: Pod): void {
    const state = this.state;
    const before = state.pod;
    state.takePod(pod);
    if (!resolvesAlike(before, pod) && !pod.metadata.deletionTimestamp) {
      this.#markStale();
      if (state.handedOver) this.#handover.warnOfEdits();
    }
    if (pod.status?.startTime || state.handedOver) this.#writer.repair();
    this.#advance();
  }

  #markStale(): void {
    this.#handover.markStale();
    if (this.#retry?.kind === 'start' || this.#retry?.kind === 'tend') this.#retry.at = 0;
  }

  async #reread(): Promise<void> {
    const { client, nodeName } = this.#tools;
    const held = this.state.pod;
    const { namespace, name, uid } = held.metadata;
    const pod = await readPod(client, nodeName, namespace, name, { priority: 'finish' });
    if (pod?.metadata.uid !== uid) this.takeDeletion();
    // If nothing came in meanwhile it is the truth even with a lower version, as after a restore of etcd.
    else if (this.state.pod === held || isNewer(pod, this.state.pod)) this.#replacePod(pod);
  }

  /** Starts the next step, or ends one that is no longer wanted. Every change of state leads here. */
  #advance(): void {
    if (this.#stopped) return;
    clearTimeout(this.#timer);
    const now = Date.now();
    const step = nextStep(this.state, now);
    const until = 'until' in step && step.until > now ? step.until : Infinity;
    if (this.#current) {
      if (this.#outranks(step, this.#current.kind)) this.#current.abort.abort();
      return this.#wakeAt(until);
    }
    if (step.kind !== 'start' && step.kind !== 'tend' && step.kind !== 'stop') this.#handover.release();
    if (step.kind === 'forget') return this.#onForgotten?.();
    const dueAt = this.#dueAt(step);
    if (dueAt > now) return this.#wakeAt(Math.min(dueAt, until));
    const abort = new AbortController();
    this.#current = { kind: step.kind, abort, done: Promise.resolve().then(() => this.#attempt(step, abort.signal)) };
    this.#wakeAt(until);
  }

  /** Ending a pod cuts short whatever else is under way. A create goes on when its reports show that it worked. */
  #outranks({ kind }: Step, underWay: Step['kind']): boolean {
    if (kind === underWay || underWay === 'release' || underWay === 'remove') return false;
    return underWay === 'tend' || kind === 'stop' || kind === 'release';
  }

  #dueAt({ kind }: Step): number {
    if (kind === 'rest') return Infinity;
    if (this.#retry?.kind === kind) return this.#retry.at;
    return kind === 'tend' ? this.#handover.refreshAt : 0;
  }

  #wakeAt(time: number): void {
    this.#timer =
      time === Infinity ? undefined : setTimeout(() => this.#advance(), Math.min(time - Date.now(), LONGEST_TIMER_MS));
  }

  async #attempt(step: Step, signal: AbortSignal): Promise<void> {
    const { kind } = step;
    const failures = this.#retry?.kind === kind ? this.#retry.failures : 0;
    this.#retry = { kind, failures, at: Infinity };
    let askedMs = 0;
    const succeeded = await this.#perform(step, signal).catch((error: unknown) => {
      if (error instanceof PodGoneError) this.takeDeletion();
      else if (!signal.aborted) this.#showFailure(kind, error);
      askedMs = retryAfterMs(error);
      return false;
    });
    const changedMeanwhile = this.#retry.at === 0;
    const at = changedMeanwhile
      ? 0
      : Date.now() + Math.max(askedMs, backoffMs(failures + 1, RETRY.firstMs, RETRY.longestMs));
    this.#retry = succeeded || signal.aborted ? undefined : { kind, failures: failures + 1, at };
    this.#current = undefined;
    this.#advance();
  }

  async #perform(step: Step, signal: AbortSignal): Promise<boolean> {
    signal.throwIfAborted();
    if (step.kind === 'start') return this.#startPod(signal);
    if (step.kind === 'tend') return this.#handover.refresh(signal);
    const state = this.state;
    const tools = this.#tools;
    if (step.kind === 'stop') await stopPod(state, tools, step.graceSeconds, signal);
    else if (step.kind === 'release') await releasePod(state, tools, signal);
    else await removePod(state, tools, () => this.#reread(), signal);
    this.#writer.schedule();
    return true;
  }

  async #startPod(signal: AbortSignal): Promise<boolean> {
    const state = this.state;
    const writer = this.#writer;
    const settled = await this.#handover.start(signal, () => writer.schedule(SLOW_CREATE_MS));
    writer.schedule(state.handedOver && tellsOnlyPlace(state.report) ? NEXT_REPORT_MS : 0);
    if (state.handedOver && !state.report)
      setTimeout(() => state.report ?? this.#tools.listSoon(), NEXT_REPORT_MS).unref();
    return settled;
  }

  #showFailure(kind: Step['kind'], error: unknown): void {
    const { pod, gone } = this.state;
    const message = messageOf(error);
    this.#tools.logger[this.#retry?.failures ? 'debug' : 'warn']('a step for a pod failed and will be retried', {
      uid: pod.metadata.uid,
      step: kind,
      error: message,
    });
    if (!gone) this.#tools.events.onPod(pod, warning(FAILURE_REASONS[kind] ?? 'FailedSync', message));
  }
}
