import { messageOf } from '../../common/logger.js';
import { backoffMs } from '../../common/time.js';
import { hasEnded } from '../../pod-spec/pods.js';
import type { Pod, PodReport } from '../../provider/index.js';
import { hasStatus, isPassing, retryAfterMs } from '../kube/api-error.js';
import { objectPath, slim } from '../kube/objects.js';
import type { PodParts } from './handover.js';
import { warning } from './notices.js';
import { showsProgress } from './pod-state.js';
import { annotationPatch, statusPatch } from './status-patch.js';
import { deriveStatus, type StatusFacts } from './status.js';
import { withoutNumbers } from './write-pacer.js';

/** Two writers that disagree, as overlapping nodes briefly can, alternate no faster than this. */
const REPAIR_INTERVAL_MS = 1000;
/** How long news of a pod that only waits may wait for more, by the number of writes that the pod has had. */
const GATHER_MS = [1000, 3000];
/** Reasons such as `ErrImagePull`, which may show only briefly. */
const TROUBLE = /Err|Fail|Invalid|BackOff/;

export interface PodStatusListener {
  /** The API server's copy after a write. */
  written(pod: Pod): void;
  /** Our copy is out of date, or the pod is gone: read it again. */
  reread(): Promise<void>;
}

function onlyWaits(report: PodReport | undefined): boolean {
  if (!report) return true;
  const causes = [report.waiting, ...report.containers.map(({ state }) => ('waiting' in state ? state.waiting : {}))];
  return !showsProgress(report) && !causes.some((cause) => TROUBLE.test(cause?.reason ?? ''));
}

/** Whether the pod's status is right but for the numbers in the message of its wait. */
function onlyRevisesEstimate(facts: StatusFacts): boolean {
  const { pod, report } = facts;
  const message = pod.status?.message;
  if (!report?.waiting || message === undefined) return false;
  if (withoutNumbers(message) !== withoutNumbers(report.waiting.message)) return false;
  const unrevised = { ...report, waiting: { ...report.waiting, message } };
  return statusPatch(pod, deriveStatus({ ...facts, report: unrevised })) === undefined;
}

/** Keeps one pod's status in line with its state: one write at a time, changes merged, none that changes nothing. */
export class StatusWriter {
  readonly #parts: PodParts;
  readonly #listener: PodStatusListener;
  /** Resolves when no write is under way. */
  idle: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #dueAt = Infinity;
  #notBefore = 0;
  #failures = 0;
  #writes = 0;
  #repairedAt = 0;
  /** When the pacer lets a revised estimate be written. */
  #revisionAt: number | undefined;
  #mayAnnotate = true;
  /** A write that changed nothing: a server that drops a field must not be sent it for ever. */
  #futile: string | undefined;
  #inFlight: AbortController | undefined;
  #stopped = false;

  constructor(parts: PodParts, listener: PodStatusListener) {
    this.#parts = parts;
    this.#listener = listener;
  }

  /** Writes what has changed, within `delayMs`. */
  schedule(delayMs = 0): void {
    const dueAt = Math.max(Date.now() + delayMs, this.#notBefore);
    if (this.#stopped || dueAt >= this.#dueAt) return;
    this.#dueAt = dueAt;
    if (!this.idle) this.#arm();
  }

  /** The steps of a pod's way into a queue share a write. Anything else is written at once. */
  scheduleForReport(): void {
    const gatherMs = GATHER_MS[Math.min(this.#writes, GATHER_MS.length - 1)];
    this.schedule(onlyWaits(this.#parts.state.report) ? gatherMs : 0);
  }

  scheduleForDoubt(): void {
    const { custody } = this.#parts.state;
    if (custody.kind === 'doubted') this.schedule(Math.max(0, custody.showAt - Date.now()));
  }

  /** Someone else changed the pod. */
  repair(): void {
    this.schedule(Math.max(0, this.#repairedAt + REPAIR_INTERVAL_MS - Date.now()));
    this.#repairedAt = this.#dueAt;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.#inFlight?.abort();
  }

  #arm(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#stopped || this.#dueAt === Infinity) return;
    const waitMs = Math.max(this.#dueAt, this.#notBefore) - Date.now();
    if (waitMs > 0) {
      this.#timer = setTimeout(() => this.#arm(), waitMs);
      return;
    }
    this.idle = this.#flush().finally(() => {
      this.idle = undefined;
      this.#inFlight = undefined;
      this.#arm();
    });
  }

  async #flush(): Promise<void> {
    this.#inFlight = new AbortController();
    const { signal } = this.#inFlight;
    try {
      // Lets the changes of this pass of the event loop share a write.
      await new Promise(setImmediate);
      await this.#parts.tools.calls.mayAct(signal);
      this.#dueAt = Infinity;
      await this.#write(signal);
      this.#failures = 0;
    } catch (error) {
      if (!this.#stopped) await this.#recover(error);
    }
  }

  async #write(signal: AbortSignal): Promise<void> {
    const { state, tools, journal } = this.#parts;
    const { pod, custody } = state;
    if (this.#stopped || state.gone || hasEnded(pod)) return;
    const facts = state.facts(Date.now());
    if (custody.kind === 'doubted' && !facts.doubt) this.scheduleForDoubt();
    const status = statusPatch(pod, deriveStatus(facts));
    const annotations = this.#mayAnnotate ? annotationPatch(pod, facts.report) : undefined;
    if (!annotations && (!status || this.#postponesRevision(facts))) return;
    const { namespace, name, uid, resourceVersion } = pod.metadata;
    // The version makes sure that a terminal phase which we have not seen yet is never overwritten.
    const body = { metadata: { uid, resourceVersion, annotations }, status };
    if (this.#futile !== undefined && this.#futile === JSON.stringify(body)) return;
    const path = `${objectPath('pods', namespace, name)}/status`;
    const reply = await tools.client.patch<Pod>(path, body, { signal, priority: 'finish' }).catch((error: unknown) => {
      // An admission policy may forbid annotations, which must not cost the pod its status.
      if (annotations && hasStatus(error, 400, 403, 422)) this.#mayAnnotate = false;
      throw error;
    });
    const written = slim(reply);
    this.#futile = written.metadata.resourceVersion === resourceVersion ? JSON.stringify(body) : undefined;
    this.#revisionAt = undefined;
    this.#writes += 1;
    journal.wrote(pod, written);
    this.#listener.written(written);
  }

  #postponesRevision(facts: StatusFacts): boolean {
    if (!onlyRevisesEstimate(facts)) return false;
    this.#revisionAt ??= this.#parts.tools.pacer.reserve(facts.now);
    const waitMs = this.#revisionAt - facts.now;
    if (waitMs > 0) this.schedule(waitMs);
    return waitMs > 0;
  }

  async #recover(error: unknown): Promise<void> {
    const { state, journal } = this.#parts;
    if (hasStatus(error, 403, 404, 409, 422)) await this.#listener.reread().catch(() => undefined);
    this.#failures += 1;
    const isConflict = hasStatus(error, 409);
    if (!isPassing(error) && !isConflict) journal.say(warning('FailedStatusUpdate', messageOf(error)));
    const isRoutine = state.gone || (isConflict && this.#failures < 3);
    if (!isRoutine) {
      journal.log[this.#failures === 1 ? 'warn' : 'debug']("cannot write a pod's status", { error: messageOf(error) });
      this.#notBefore = Date.now() + Math.max(retryAfterMs(error), backoffMs(this.#failures, 200, 5000));
    }
    this.schedule();
  }
}
