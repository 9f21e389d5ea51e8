import { messageWithCauses } from '../../common/logger.js';
import { hasEnded } from '../../pod-spec/pods.js';
import type { Cause, Pod, PodReport } from '../../provider/index.js';
import { isNewer, readPod } from '../kube/objects.js';
import { sameJson } from '../kube/patch.js';
import { PodGoneError } from '../resolve/token-requester.js';
import { heldElsewhere, OtherBackendError } from './backends.js';
import { statusesOf } from './container-status.js';
import { releasePod, removePod, stopPod } from './ending.js';
import { Handover, type PodParts } from './handover.js';
import { nextStep, type PodStep } from './next-step.js';
import { annotationWarnings, changedAnnotations, FORCE_DELETED, warning } from './notices.js';
import { PodInputs } from './pod-inputs.js';
import { PodJournal } from './pod-journal.js';
import { PodState } from './pod-state.js';
import type { PodTools } from './pod-tools.js';
import { ReportEvents } from './report-events.js';
import { detailAnnotations } from './status-patch.js';
import { StatusWriter } from './status-writer.js';
import { StepRunner } from './step-runner.js';
import { Upkeep } from './upkeep.js';

/** A pod that reaches its provider quickly gets one status write. One that does not shows why after this long. */
const SLOW_CREATE_MS = 2000;
/** A pod that has not been reported this long after its hand-over is asked for. */
const FIRST_REPORT_MS = 250;
/** How long each kind of doubt may last before the pod shows it, so that a restart of the executor costs no write. */
const PATIENCE_MS = { otherBackend: 1000, unknownReport: 10_000, noList: 25_000 };
const FAILURE_REASONS: Partial<Record<PodStep['kind'], string>> = {
  tend: 'FailedUpdatePod',
  stop: 'FailedKillPod',
  release: 'FailedKillPod',
};

const unknownBecause = (reason: string, why: string): Cause => ({
  reason,
  message: `The state of this pod is unknown, so it is left as it was: ${why}`,
});

const readsAnnotations = ({ spec }: Pod): boolean => JSON.stringify(spec).includes('metadata.annotations');

/** Takes one pod, by UID, from wherever it is to wherever it should be, one step at a time. */
export class PodWorker {
  readonly state: PodState;
  readonly #parts: PodParts;
  readonly #handover: Handover;
  readonly #upkeep: Upkeep;
  readonly #writer: StatusWriter;
  readonly #steps: StepRunner;
  readonly #reportEvents = new ReportEvents();
  #onForgotten: (() => void) | undefined;

  /** `isNew` says that the pod arrived while this process was watching, so no earlier one can have handed it over. */
  constructor(pod: Pod, tools: PodTools, isNew: boolean) {
    const state = new PodState(pod, tools.node, isNew);
    const journal = new PodJournal(state, tools);
    const inputs = new PodInputs(tools, journal, () => this.#markStale());
    this.state = state;
    this.#parts = { state, tools, journal, inputs };
    this.#upkeep = new Upkeep(this.#parts);
    this.#handover = new Handover(this.#parts, isNew, {
      calling: () => this.#writer.schedule(SLOW_CREATE_MS),
      given: (original, amended, resolution) => this.#upkeep.noteGiven(original, amended, resolution),
    });
    this.#writer = new StatusWriter(this.#parts, {
      written: (written) => this.#takeOwnWrite(written),
      reread: () => this.#reread(),
    });
    this.#steps = new StepRunner({
      next: (now) => {
        state.checkDeadline(now);
        return nextStep(state, now);
      },
      prepare: (step) => this.#prepare(step),
      perform: (step, signal) => this.#perform(step, signal),
      failed: (step, error, isRepeat) => this.#takeFailure(step, error, isRepeat),
    });
  }

  start(): void {
    if (this.state.handedOver) this.#writer.schedule();
    this.#steps.advance();
  }

  async stop(): Promise<void> {
    const stopping = this.#steps.stop();
    this.#writer.stop();
    this.#parts.inputs.release();
    this.#handover.endSpan();
    await Promise.all([stopping, this.#writer.idle]);
  }

  /** A copy from the API server, which may be older than the one held. */
  takePod(pod: Pod): void {
    this.#handover.notice(pod);
    if (isNewer(pod, this.state.pod)) this.#takeOthersWrite(pod);
  }

  /** The API server no longer has the pod, whose final copy is `last`. `onForgotten` hears when nothing is left. */
  takeDeletion(last?: Pod, onForgotten = this.#onForgotten): void {
    const { state, tools, journal } = this.#parts;
    // Pod garbage collection marks a pod Failed before it deletes it, so it is the containers that tell.
    const wasRunning = statusesOf((last ?? state.pod).status).some((status) => status.state?.running);
    if (!state.gone && !state.released && wasRunning) {
      journal.log.warn(FORCE_DELETED.message);
      tools.events.onNode(FORCE_DELETED);
    }
    state.gone = true;
    tools.network.forget(state.pod.metadata.uid);
    this.#onForgotten = onForgotten;
    this.#writer.stop();
    this.#steps.advance();
  }

  /** Resolves when no status write is under way. */
  async written(): Promise<void> {
    await this.#writer.idle;
  }

  /** Writes whatever is waiting to be written. */
  async writeNow(): Promise<void> {
    await this.written();
    this.#writer.schedule();
    await this.written();
  }

  /** A backend that has the pod is the pod's, whichever it recorded: that is how pods without a record are adopted. */
  takeReport(report: PodReport, backend: string): void {
    if (report.unknown) return this.#takeUnknown(report, backend);
    const { state, journal } = this.#parts;
    const before = { backend: state.backend, custody: state.custody };
    state.backend = backend;
    const isNews = state.takeReport(report);
    if (!isNews && before.backend === backend && before.custody === state.custody) return;
    if (isNews) this.#followNetwork();
    for (const event of isNews ? this.#reportEvents.newIn(report, state.pod) : []) journal.say(event);
    if (state.handedOver) this.#writer.scheduleForReport();
    this.#steps.advance();
  }

  takeInvalidReport(problem: string): void {
    const { journal } = this.#parts;
    if (journal.sayOnce(warning('InvalidReport', problem))) journal.log.warn('a report is not valid', { problem });
  }

  /** The provider's list has the pod although it was released: a create was in flight, or its backend came back. */
  takeLeftover(): void {
    this.state.released = false;
    this.state.removed = false;
    this.#steps.advance();
  }

  /** A whole list of that backend, which began at `listedAt`, lacks the pod. */
  takeAbsence(listedAt: number, backend: string): void {
    const { state, tools } = this.#parts;
    state.awaitsListUntil = 0;
    if (state.backend !== undefined && state.backend !== backend) {
      this.#doubt(heldElsewhere(tools.nodeName, state.backend, backend), PATIENCE_MS.otherBackend);
    } else {
      state.takeAbsence(listedAt);
      if (state.custody.kind === 'missing' && !state.released && !hasEnded(state.pod)) tools.listSoon();
    }
    this.#steps.advance();
  }

  /** The provider could not say whether it has the pod. */
  takeSilence(problem: string): void {
    this.#doubt(unknownBecause('BackendUnavailable', problem), PATIENCE_MS.noList);
  }

  writeOff(): void {
    this.state.takeNews({ kind: 'writtenOff' });
    this.state.released = true;
    this.#writer.schedule();
    this.#steps.abandon();
  }

  /** Something that held back new pods has gone. */
  retryStart(): void {
    if (!this.state.handedOver) this.#steps.hurry('start');
  }

  /** A backend that cannot tell has not shown that it has the pod, so it adopts none. It may be the wrong one. */
  #takeUnknown({ waiting }: PodReport, backend: string): void {
    const { state, tools } = this.#parts;
    state.backend ??= backend;
    if (state.backend !== backend) {
      return this.#doubt(heldElsewhere(tools.nodeName, state.backend, backend), PATIENCE_MS.otherBackend);
    }
    const { reason = 'BackendCannotTell', message = 'the backend cannot tell at present' } = waiting ?? {};
    this.#doubt(unknownBecause(reason, message), PATIENCE_MS.unknownReport);
  }

  #doubt(cause: Cause, patienceMs: number): void {
    const { state } = this;
    if (!state.handedOver || state.released || hasEnded(state.pod)) return;
    const before = state.custody;
    state.takeNews({ kind: 'doubt', cause, showAt: Date.now() + patienceMs });
    if (state.custody !== before) this.#writer.scheduleForDoubt();
  }

  #takeOwnWrite(pod: Pod): void {
    if (isNewer(pod, this.state.pod)) this.#replacePod(pod);
    this.#steps.advance();
  }

  #takeOthersWrite(pod: Pod): void {
    this.#replacePod(pod);
    if (pod.status?.startTime || this.state.handedOver) this.#writer.repair();
    this.#steps.advance();
  }

  #replacePod(pod: Pod): void {
    const { state, journal } = this.#parts;
    const before = state.pod;
    state.takePod(pod);
    this.#followNetwork();
    if (pod.metadata.deletionTimestamp || hasEnded(pod)) return;
    const changed = changedAnnotations(before, pod);
    const details = detailAnnotations(state.report);
    const byOthers = changed.filter((key) => !(key in details));
    for (const event of state.handedOver ? annotationWarnings(byOthers) : []) journal.say(event);
    const isEdited = state.pod.spec !== before.spec || !sameJson(pod.metadata.labels, before.metadata.labels);
    if (isEdited || byOthers.length > 0 || (changed.length > 0 && readsAnnotations(pod))) this.#markStale();
  }

  #followNetwork(): void {
    const { pod, report, gone } = this.state;
    if (!gone) this.#parts.tools.network.follow(pod, report);
  }

  #markStale(): void {
    this.#parts.inputs.isStale = true;
    this.#steps.hurry('start', 'tend');
  }

  async #reread(): Promise<void> {
    const { client, nodeName } = this.#parts.tools;
    const held = this.state.pod;
    const { namespace, name, uid } = held.metadata;
    const pod = await readPod(client, nodeName, namespace, name, { priority: 'finish' });
    if (pod?.metadata.uid !== uid) this.takeDeletion();
    // If nothing came in meanwhile it is the truth even with a lower version, as after a restore of etcd.
    else if (this.state.pod === held || isNewer(pod, this.state.pod)) this.#takeOthersWrite(pod);
  }

  #prepare({ kind }: PodStep): number {
    if (kind === 'tend') return this.#upkeep.dueAt;
    if (kind === 'start' || kind === 'stop') return 0;
    this.#parts.inputs.release();
    this.#upkeep.release();
    if (kind !== 'rest') this.#handover.endSpan();
    if (kind === 'forget') this.#onForgotten?.();
    return kind === 'rest' || kind === 'forget' ? Infinity : 0;
  }

  async #perform(step: PodStep, signal: AbortSignal): Promise<boolean> {
    if (step.kind === 'start') return this.#startPod(signal);
    if (step.kind === 'tend') return this.#upkeep.refresh(signal);
    if (step.kind === 'stop') await stopPod(this.#parts, step.graceSeconds, signal);
    else if (step.kind === 'release') await releasePod(this.#parts, signal);
    else await removePod(this.#parts, () => this.#reread(), signal);
    this.#writer.schedule();
    return true;
  }

  async #startPod(signal: AbortSignal): Promise<boolean> {
    const { state, tools } = this.#parts;
    const isSettled = await this.#handover.start(signal);
    if (!state.handedOver) {
      this.#writer.schedule();
      return isSettled;
    }
    this.#handover.endSpan();
    this.#writer.scheduleForReport();
    const askIfUnreported = (): void => {
      if (!state.report) tools.listSoon();
    };
    if (!state.report) setTimeout(askIfUnreported, FIRST_REPORT_MS).unref();
    return isSettled;
  }

  #takeFailure({ kind }: PodStep, error: unknown, isRepeat: boolean): void {
    if (error instanceof PodGoneError) return this.takeDeletion();
    // The pod's condition says so, once a list has confirmed it.
    if (error instanceof OtherBackendError) return this.#parts.tools.listSoon();
    const { journal } = this.#parts;
    const message = messageWithCauses(error);
    journal.log[isRepeat ? 'debug' : 'warn']('a step for a pod failed and will be retried', {
      step: kind,
      error: message,
    });
    journal.say(warning(FAILURE_REASONS[kind] ?? 'FailedSync', message));
  }
}
