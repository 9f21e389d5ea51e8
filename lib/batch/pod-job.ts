import { messageOf } from '../common/logger.js';
import type { Cause, ContainerReport, Logger, PodEvent, PodRef, PodReport } from '../provider/index.js';
import type { RunnerStatus } from '../pod-dir/format.js';
import type { PodDirectory } from './store/pod-directory.js';
import type { BatchJob } from './batch-system.js';
import { Conditions } from './conditions.js';
import { EventLog, fromRunner, PLACED, SUBMITTED } from './event-log.js';
import { type Ending, JobFiles } from './job-files.js';
import type { JobQueue, Listing } from './job-queue.js';
import { chooseJob, needsVerdict, verdictOn, withOutOfMemory } from './verdict.js';

/** What all pods of one provider share. */
export interface JobSite {
  systemName: string;
  queue: JobQueue;
  logger: Logger;
}

/** How long a network file system may hide the runner's last status. After a clean exit there is certain to be one. */
const FILE_LAG_MS = { cleanExit: 60_000, otherwise: 5000 };
/** How long a batch system may take to list a new job. */
const LISTING_LAG_MS = 3000;

/** All that is known of one pod and its job, from the runner, the batch system and the pod's directory. */
export class PodJob {
  readonly #site: JobSite;
  readonly #onChange: (job: PodJob) => void;
  readonly files: JobFiles;
  readonly conditions = new Conditions();
  /** Aborts once there is nothing left to submit. */
  readonly launch = new AbortController();
  /** The call to the batch system that is submitting the job, while there is one. */
  submitting: Promise<void> | undefined;
  id: string | undefined;
  /** Rises when the pod gets new logins for its images. */
  credentialChanges = 0;
  readonly #log = new EventLog();
  #status: RunnerStatus | undefined;
  #job: BatchJob | undefined;
  #ending: Ending | undefined;
  #waiting: Cause | undefined;
  #imageStates: ContainerReport[] = [];
  #mayHaveJob = false;
  #isStopping = false;
  // By `performance.now()`, to tell which listings are recent enough to judge by.
  #submittedAt = Infinity;
  #startedAt = Infinity;
  #jobEndedAt = Infinity;

  constructor(
    readonly ref: PodRef,
    readonly directory: PodDirectory,
    site: JobSite,
    onChange: (job: PodJob) => void,
  ) {
    this.#site = site;
    this.#onChange = onChange;
    this.files = new JobFiles(directory.path);
  }

  /** The pod has ended, and its report is final. */
  get isOver(): boolean {
    return this.#ending !== undefined;
  }

  get isWaiting(): boolean {
    return this.#status === undefined && !this.isOver;
  }

  get isRunning(): boolean {
    return this.#status?.done === false && !this.isOver;
  }

  get hasJobEnded(): boolean {
    return this.#jobEndedAt < Infinity;
  }

  /** The job has left the batch system's list without a word on how it ended. */
  get isForgotten(): boolean {
    return this.hasJobEnded && this.#job === undefined && !this.isOver;
  }

  /** Whether a process of the pod may run, now or later. */
  get mayRun(): boolean {
    return this.#mayHaveJob && !this.hasJobEnded && !this.#status?.done;
  }

  get needsPolling(): boolean {
    return this.#mayHaveJob && (!this.isOver || this.mayRun);
  }

  /** Whether the runner can have written anything. */
  get mayHaveStarted(): boolean {
    return this.#job?.state !== 'queued' || this.#site.queue.problem !== undefined;
  }

  /** Whether its submission is done, or held up by something that the pod shows. */
  get hasNews(): boolean {
    return this.launch.signal.aborted || this.#waiting !== undefined || this.#imageStates.length > 0;
  }

  report(): PodReport {
    const { uid, namespace, name } = this.ref;
    const failure = this.#ending?.failure;
    return {
      uid,
      namespace,
      name,
      failure,
      containers: withOutOfMemory(this.#status?.containers ?? this.#imageStates, failure),
      id: this.id === undefined ? undefined : this.#label,
      host: this.#job?.host ?? this.#status?.host,
      podIP: this.#status?.podIP,
      waiting: this.isWaiting ? this.#whyWaiting() : undefined,
      done: this.isOver,
      events: this.#log.events,
    };
  }

  changed(): void {
    this.conditions.check();
    this.#onChange(this);
  }

  /** Shows what holds up the submission. */
  wait(cause: Cause | undefined): void {
    this.#waiting = cause;
    this.changed();
  }

  showImage(container: string, waiting: Cause | undefined, event?: PodEvent): void {
    const others = this.#imageStates.filter(({ name }) => name !== container);
    const isNews = waiting !== undefined || others.length < this.#imageStates.length;
    this.#imageStates = waiting ? [...others, { name: container, state: { waiting } }] : others;
    if (event) this.#log.add({ ...event, container });
    if (isNews) this.changed();
  }

  /** Takes in what the directory holds, which another executor may have written. */
  async reload(): Promise<void> {
    const [mark, id, ending] = await Promise.all([this.files.submission(), this.files.jobId(), this.files.ending()]);
    this.#mayHaveJob ||= mark !== undefined;
    if (ending) this.#finish(ending);
    if (id !== undefined && this.id === undefined) this.#know(id);
    await this.readStatus();
    if (this.isWaiting) this.changed();
  }

  /** Follows a call that submits the job. Whether or not it succeeds, a job may turn up. */
  submit(call: Promise<string>): Promise<void> {
    this.#mayHaveJob = true;
    this.changed();
    return (this.submitting = call
      .then((id) => this.submitted(id))
      .finally(() => {
        this.submitting = undefined;
        if (this.#submittedAt < Infinity) this.#submittedAt = performance.now();
      }));
  }

  /** The job is submitted. Without an id it is known only by the claim that its runner has left. */
  async submitted(id: string | undefined): Promise<void> {
    this.#know(id);
    if (id === undefined) return;
    if (this.isOver && !this.#status) this.#site.queue.cancelSoon(id);
    await this.files.saveJobId(id).catch((error: unknown) => this.warn('cannot record the id of a job', error));
  }

  async readStatus(): Promise<void> {
    const status = await this.directory.status();
    if (status) this.takeStatus(status);
  }

  takeStatus(status: RunnerStatus): void {
    if (this.#status && status.revision <= this.#status.revision) return;
    this.#status = status;
    this.#startedAt = Math.min(this.#startedAt, performance.now());
    this.#markSubmitted();
    this.#announceHost();
    for (const event of status.events ?? []) this.#log.add(event, fromRunner(event.sequence));
    if (status.done && (this.#isStopping || !needsVerdict(status))) this.#ending ??= { failure: status.failure };
    this.changed();
  }

  /** Takes in the batch system's word, and cancels the jobs that must not run. True if the job's state is new. */
  takeListing(listing: Listing): boolean {
    const jobs = listing.byDirectory.get(this.directory.path) ?? [];
    const own = chooseJob(jobs, this.id);
    const isRequeued = own?.state === 'queued' && this.#startedAt < listing.begunAt;
    for (const job of jobs) {
      const isUnwanted =
        job.state === 'queued' ? job !== own || isRequeued || this.isOver : job.state === 'running' && this.isOver;
      if (isUnwanted) this.#site.queue.cancelSoon(job.id);
    }
    if (this.hasJobEnded || (!own && !this.#shouldShowIn(listing))) return false;
    if (own && own.id !== this.id) void this.submitted(own.id);
    const before = this.#job?.state;
    const requeued: Cause = {
      reason: 'Requeued',
      message: `${this.#label} was put back in the queue, and a pod runs only once`,
    };
    this.takeJob(isRequeued ? { ...own, state: 'ended', cause: requeued } : own);
    return this.hasJobEnded || own?.state !== before;
  }

  takeJob(job: BatchJob | undefined): void {
    const before = this.#job;
    this.#job = job;
    if (job === undefined || job.state === 'ended') this.#jobEndedAt = Math.min(this.#jobEndedAt, performance.now());
    if (job && job.state === before?.state && job.cause?.message === before.cause?.message) return;
    this.#announceHost();
    if (job?.state === 'running' && job.cause) this.#log.add({ type: 'Warning', ...job.cause });
    this.changed();
  }

  /** Ends a pod whose job is over, unless the runner's last status may still be on its way. */
  async conclude(): Promise<void> {
    const hasRun = this.#status !== undefined || !(await this.directory.preventStart().catch(() => false));
    const isClean = this.#job !== undefined && this.#job.cause === undefined;
    const lagMs = isClean ? FILE_LAG_MS.cleanExit : FILE_LAG_MS.otherwise;
    if (hasRun && !this.#status?.done && performance.now() - this.#jobEndedAt < lagMs) return;
    await this.#end({ failure: verdictOn(this.#label, this.#job, this.#status, await this.files.readOutput()) });
  }

  /** Ends a pod that has not started, and is true unless it has. */
  async endUnstarted(failure?: Cause): Promise<boolean> {
    if (this.#status || !(await this.directory.preventStart())) return false;
    await this.#end({ failure });
    return true;
  }

  async stop(graceSeconds: number): Promise<void> {
    this.#isStopping = true;
    if (this.isOver) return;
    if (!(await this.endUnstarted())) await this.directory.stop(graceSeconds);
    else if (this.id !== undefined) this.#site.queue.cancelSoon(this.id);
  }

  warn(message: string, error: unknown): void {
    this.#site.logger.warn(message, { pod: `${this.ref.namespace}/${this.ref.name}`, error: messageOf(error) });
  }

  get #label(): string {
    return this.id === undefined ? `The ${this.#site.systemName} job` : `${this.#site.systemName} job ${this.id}`;
  }

  /** Whether the job's absence from a listing means that it is over. */
  #shouldShowIn(listing: Listing): boolean {
    const isNew = this.isWaiting && this.#job === undefined;
    return !this.submitting && listing.begunAt >= this.#submittedAt + (isNew ? LISTING_LAG_MS : 0);
  }

  #whyWaiting(): Cause | undefined {
    const { problem } = this.#site.queue;
    if (problem !== undefined && this.#imageStates.length === 0)
      return { reason: 'BatchSystemUnavailable', message: problem };
    return this.#job?.state === 'queued' ? this.#job.cause : this.#waiting;
  }

  #know(id: string | undefined): void {
    this.#markSubmitted();
    if (id !== undefined && id !== this.id) {
      this.id = id;
      this.#log.add(
        { type: 'Normal', reason: 'Submitted', message: `Submitted as ${this.#label}` },
        this.#status ? undefined : SUBMITTED,
      );
    }
    this.changed();
  }

  #markSubmitted(): void {
    this.#submittedAt = Math.min(this.#submittedAt, performance.now());
    this.#mayHaveJob = true;
    this.#waiting = undefined;
    this.launch.abort();
  }

  #announceHost(): void {
    const host = this.#job?.host ?? this.#status?.host;
    if (host !== undefined)
      this.#log.add({ type: 'Normal', reason: 'Placed', message: `${this.#label} runs on ${host}` }, PLACED);
  }

  async #end(ending: Ending): Promise<void> {
    // On a full disk the pod ends all the same; after a restart the same conclusion is drawn again.
    const saved = await this.files.saveEnding(ending).catch(() => ending);
    await this.directory
      .removeSecrets()
      .catch((error: unknown) => this.warn('cannot remove the secret files of a pod', error));
    this.#finish(saved);
  }

  #finish(ending: Ending): void {
    this.#ending ??= ending;
    this.#submittedAt = Math.min(this.#submittedAt, performance.now());
    this.launch.abort();
    this.changed();
  }
}
