import { isDeepStrictEqual } from 'node:util';
import type { Cause, ContainerReport, PodEvent, PodRef, PodReport } from '../../provider/index.js';
import type { BatchJob, BatchSystem } from '../batch-system.js';
import { EventLog, fromRunner, PLACED, SUBMITTED } from './event-log.js';
import { type BatchPodState, jobIdOf, statusOf } from './state.js';
import { withOutOfMemory } from './verdict.js';

/** A start estimate is shown anew once it has moved by this much, and by this share of the wait that is left. */
const NOTABLE_MOVE = { ms: 10 * 60_000, share: 0.25 };
const LISTINGS_BEFORE_WARNING = 3;

/** Without the fields that are `undefined`, as it is after being stored. */
const asStored = (job: BatchJob): BatchJob => JSON.parse(JSON.stringify(job)) as BatchJob;

export function labelOf(system: BatchSystem, id: string | undefined): string {
  if (id === undefined) return `The ${system.name} job`;
  return system.label?.(id) ?? `${system.name} job ${id}`;
}

/** What users see of one pod. It changes more slowly than the state, since each change is a write to the API server. */
export class PodView {
  readonly #ref: PodRef;
  readonly #system: BatchSystem;
  readonly #log = new EventLog();
  /** The job as it is shown. It is kept while listings lack it, and across restarts. */
  job: BatchJob | undefined;
  /** What holds up the submission. */
  obstacle: Cause | undefined;
  /** Why the pod's directory cannot be used, while it cannot. */
  storageProblem: Cause | undefined;
  /** By container: why its image is not there yet. */
  #imageWaits: ReadonlyMap<string, Cause> = new Map();
  #latestEstimate: string | undefined;

  constructor(ref: PodRef, system: BatchSystem, job: BatchJob | undefined) {
    this.#ref = ref;
    this.#system = system;
    this.job = job;
    this.#latestEstimate = job?.expectedStart;
  }

  /** The first thing that the pod waits for before it has a job. */
  get holdUp(): Cause | undefined {
    return this.obstacle ?? [...this.#imageWaits.values()][0];
  }

  /** The batch system's start estimate, as a time, if it is worth showing in place of the present one. */
  get betterEstimate(): number | undefined {
    if (this.job?.state !== 'queued' || this.#latestEstimate === undefined) return undefined;
    const latest = Date.parse(this.#latestEstimate);
    if (this.job.expectedStart === undefined) return latest;
    const notable = Math.max(NOTABLE_MOVE.ms, NOTABLE_MOVE.share * (latest - Date.now()));
    return Math.abs(latest - Date.parse(this.job.expectedStart)) >= notable ? latest : undefined;
  }

  showEstimate(): void {
    if (this.job) this.job = asStored({ ...this.job, expectedStart: this.#latestEstimate });
  }

  showImage(container: string, waiting: Cause | undefined): void {
    if (!waiting && !this.#imageWaits.has(container)) return;
    const waits = new Map(this.#imageWaits);
    if (waiting) waits.set(container, waiting);
    else waits.delete(container);
    this.#imageWaits = waits;
  }

  addEvent(event: PodEvent): void {
    this.#log.add(event);
  }

  /** Takes in a change of state, with the events that it calls for. */
  follow(before: BatchPodState, state: BatchPodState): void {
    const { job } = state;
    const id = jobIdOf(state);
    const label = labelOf(this.#system, id);
    const status = statusOf(state);
    const shown = this.job;
    if (id !== undefined && id !== jobIdOf(before)) {
      const isFirst = before.runner.is === 'absent' && before.retired.length === 0;
      const event: PodEvent = { type: 'Normal', reason: 'Submitted', message: `Submitted as ${label}` };
      this.#log.add(event, isFirst ? SUBMITTED : undefined);
    }
    if (id !== undefined || state.runner.is !== 'absent') this.obstacle = undefined;
    if (this.job && this.job.id !== id) this.job = undefined;
    if (job !== before.job && (job.is === 'listed' || job.is === 'ended')) this.#showJob(job.job);
    const host = status?.host ?? (this.job?.state === 'running' ? this.job.host : undefined);
    if (host !== undefined) {
      const message = `${label} runs on ${this.job?.host ?? host}`;
      this.#log.add({ type: 'Normal', reason: 'Placed', message }, PLACED);
    }
    if (status !== statusOf(before)) {
      for (const event of status?.events ?? []) this.#log.add(event, fromRunner(event.sequence));
    }
    const warning = this.job?.state === 'running' ? this.job.cause : undefined;
    if (warning && warning.message !== shown?.cause?.message) this.#log.add({ type: 'Warning', ...warning });
    if (job !== before.job && job.is === 'missing' && job.listings === LISTINGS_BEFORE_WARNING && !state.ending) {
      const message = `${label} is not listed. The pod is kept until it is certain what became of the job`;
      this.#log.add({ type: 'Warning', reason: 'JobUnlisted', message });
    }
  }

  /** All that a report is made of. While each part stays the same object, so does the report. */
  partsOf(state: BatchPodState, outage: string | undefined): unknown[] {
    const { runner, ending } = state;
    const whileWaiting = runner.is === 'absent' && !ending ? [runner.blocked?.message, outage] : [];
    const causes = [this.obstacle?.message, this.storageProblem?.message, ...whileWaiting];
    return [
      jobIdOf(state),
      runner.is,
      statusOf(state),
      ending,
      this.job,
      this.#imageWaits,
      this.#log.events,
      ...causes,
    ];
  }

  /** `outage` says why the batch system does not answer. */
  report(state: BatchPodState, outage: string | undefined): PodReport {
    const { ending } = state;
    const id = jobIdOf(state);
    const status = statusOf(state);
    const label = id === undefined ? undefined : labelOf(this.#system, id);
    // An id that the batch system does not show to people is its private one.
    const ownDetails = id !== undefined && label?.includes(id) ? { 'job-id': id } : undefined;
    const details = { ...ownDetails, ...status?.details, ...this.job?.details };
    const isUnknown = !ending && state.runner.is === 'started' && !status && this.storageProblem !== undefined;
    return {
      ...this.#ref,
      failure: ending?.failure,
      containers: withOutOfMemory(this.#containers(state), ending?.failure),
      id: label,
      details: Object.keys(details).length > 0 ? details : undefined,
      host: this.job?.host ?? status?.host,
      podIP: status?.podIP,
      waiting: ending ? undefined : this.#whyWaiting(state, outage),
      done: ending !== undefined,
      events: this.#log.events,
      ...(isUnknown && { unknown: true }),
      ...(status?.wantsNetwork && !status.done && !ending && { wantsNetwork: true }),
    };
  }

  #showJob(job: BatchJob): void {
    this.#latestEstimate = job.expectedStart;
    const next = asStored({ ...job, host: job.host ?? this.job?.host });
    const isSame = isDeepStrictEqual({ ...next, expectedStart: '' }, { ...this.job, expectedStart: '' });
    if (!isSame) this.job = next;
  }

  /** The runner's containers. One that waits for an image shows how the pull is going. */
  #containers(state: BatchPodState): ContainerReport[] {
    const reported = statusOf(state)?.containers ?? [];
    if (this.#imageWaits.size === 0) return reported;
    const overlaid = reported.map((container) => {
      const waiting = 'waiting' in container.state && this.#imageWaits.get(container.name);
      return waiting ? { ...container, state: { waiting } } : container;
    });
    const unreported = [...this.#imageWaits].filter(([name]) => !reported.some((each) => each.name === name));
    return [...overlaid, ...unreported.map(([name, waiting]) => ({ name, state: { waiting } }))];
  }

  #whyWaiting({ runner }: BatchPodState, outage: string | undefined): Cause | undefined {
    if (runner.is !== 'absent') return runner.status ? runner.status.waiting : this.storageProblem;
    const ofStorage = runner.blocked ?? this.storageProblem;
    if (ofStorage) return ofStorage;
    if (outage !== undefined && this.#imageWaits.size === 0)
      return { reason: 'BatchSystemUnavailable', message: outage };
    if (this.job?.state !== 'queued') return this.obstacle;
    const { cause, expectedStart } = this.job;
    if (!cause || expectedStart === undefined) return cause;
    return { ...cause, message: `${cause.message}; expected to start at ${expectedStart}` };
  }
}
