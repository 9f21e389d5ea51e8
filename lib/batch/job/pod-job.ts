import { setMaxListeners } from 'node:events';
import { messageOf, withFields } from '../../common/logger.js';
import { withDeadline } from '../../common/time.js';
import { isDiskFull } from '../../pod-dir/files.js';
import { readHeartbeat } from '../../pod-dir/heartbeat.js';
import type { Cause, Failure, Logger, PodEvent, PodRef, PodReport } from '../../provider/index.js';
import type { BatchJob, BatchSystem } from '../batch-system.js';
import { Conditions } from '../conditions.js';
import type { JobQueue } from '../job-queue.js';
import type { BatchMetrics } from '../metrics.js';
import { JobFiles, type Shown, type Snapshot } from '../store/job-files.js';
import type { PodDirectory } from '../store/pod-directory.js';
import type { StorageGuard } from '../store/storage-guard.js';
import { hasJustStarted, logMilestones } from './milestones.js';
import { type JobStep, mayRun, nextStep, unwantedJobs } from './next-step.js';
import { labelOf, PodView } from './pod-view.js';
import { askAboutLaunch, deservesAnotherJob } from './replacement.js';
import {
  type BatchPodState,
  type Ending,
  jobIdOf,
  NEW_POD,
  type Observation,
  observe,
  REQUEUED,
  statusOf,
} from './state.js';
import { verdictOn } from './verdict.js';

/** What all pods of one provider share. */
export interface JobSite {
  system: BatchSystem;
  queue: JobQueue;
  guard: StorageGuard;
  metrics: BatchMetrics;
  logger: Logger;
}

export interface PodJobOptions {
  ref: PodRef;
  directory: PodDirectory;
  /** The ports that it declares, as `8080/TCP`. */
  ports: string[];
  /** What the directory held, unless this process has just made it. */
  snapshot?: Snapshot;
  /** Called after each observation. `isNews` says that the report is no longer the same. */
  onChange: (job: PodJob, isNews: boolean) => void;
}

const RUNNER_ANSWER_MS = 3000;
const STOP_MS = 15_000;

/** One pod and its job. It holds the state, and carries out the steps that need the pod's directory. */
export class PodJob {
  readonly ref: PodRef;
  readonly directory: PodDirectory;
  readonly ports: string[];
  readonly files: JobFiles;
  readonly logger: Logger;
  readonly conditions = new Conditions();
  readonly #site: JobSite;
  readonly #onChange: PodJobOptions['onChange'];
  readonly #view: PodView;
  readonly #lifetime = new AbortController();
  #state = NEW_POD;
  #reported: unknown[] = [];
  #saved: Shown;
  /** Whether this process has known the job alive, and so would have seen an outage of the disk that ended it. */
  #hasWatched = false;

  constructor({ ref, directory, ports, snapshot, onChange }: PodJobOptions, site: JobSite) {
    this.ref = ref;
    this.directory = directory;
    this.ports = ports;
    this.files = new JobFiles(directory);
    this.logger = withFields(site.logger, { pod: `${ref.namespace}/${ref.name}`, uid: ref.uid });
    setMaxListeners(0, this.#lifetime.signal);
    this.#site = site;
    this.#onChange = onChange;
    this.#saved = snapshot?.shown ?? {};
    this.#view = new PodView(ref, site.system, this.#saved.job);
    if (!snapshot) return;
    this.#state = observe(NEW_POD, { saw: 'files', stored: snapshot, at: performance.now() });
    this.#view.storageProblem = snapshot.damage;
    this.#view.follow(NEW_POD, this.#state);
  }

  get state(): BatchPodState {
    return this.#state;
  }

  get step(): JobStep {
    return nextStep(this.#state);
  }

  get label(): string {
    return labelOf(this.#site.system, jobIdOf(this.#state));
  }

  /** Aborts once the pod has ended, or this process no longer looks after it. */
  get signal(): AbortSignal {
    return this.#lifetime.signal;
  }

  /** Whether its submission is done, or held up by something that the pod shows. */
  get hasNews(): boolean {
    return this.step.do !== 'submit' || this.#view.holdUp !== undefined;
  }

  get betterEstimate(): number | undefined {
    return this.#state.ending ? undefined : this.#view.betterEstimate;
  }

  report(): PodReport {
    return this.#view.report(this.#state, this.#site.queue.outage);
  }

  take(seen: Observation): void {
    const before = this.#state;
    this.#state = observe(before, seen);
    this.#view.follow(before, this.#state);
    logMilestones(this.logger, before, this.#state);
    if (hasJustStarted(before, this.#state)) void this.#measureQueueTime();
    this.#hasWatched ||= seen.saw === 'submitted' || this.#state.job.is === 'listed';
    const id = jobIdOf(this.#state);
    if (id !== undefined && id !== jobIdOf(before) && seen.saw === 'listing') void this.saveJobId(id);
    this.changed();
  }

  changed(): void {
    if (this.#state.ending) this.release();
    const parts = this.#view.partsOf(this.#state, this.#site.queue.outage);
    const isNews = parts.length !== this.#reported.length || parts.some((part, i) => part !== this.#reported[i]);
    this.#reported = parts;
    this.#saveShown();
    this.conditions.check();
    this.#onChange(this, isNews);
  }

  /** Ends this process's work on the pod's submission and images. */
  release(): void {
    this.#lifetime.abort();
  }

  /** Shows what holds up the submission. */
  showObstacle(cause: Cause | undefined): void {
    const isNew = cause && cause.reason !== this.#view.obstacle?.reason;
    if (isNew) this.logger.info('pod waits', { reason: cause.reason, detail: cause.message });
    this.#view.obstacle = cause;
    this.changed();
  }

  showImage(container: string, waiting: Cause | undefined, event?: PodEvent): void {
    this.#view.showImage(container, waiting);
    if (event) this.#view.addEvent({ ...event, container });
    this.changed();
  }

  showEvent(event: PodEvent): void {
    this.#view.addEvent(event);
    this.changed();
  }

  showEstimate(): void {
    this.#view.showEstimate();
    this.changed();
  }

  /** Without the id on disk, the next executor finds the job by its directory. */
  async saveJobId(id: string): Promise<void> {
    await this.files.saveJobId(id).catch((error: unknown) => this.warn('cannot record the id of a job', error));
  }

  /** Takes in what the directory holds, which another executor may have written. */
  async reload(): Promise<Snapshot> {
    const stored = await this.read(() => this.files.snapshot());
    this.#view.storageProblem = stored.damage;
    this.take({ saw: 'files', stored, at: performance.now() });
    return stored;
  }

  async readStatus(): Promise<void> {
    if (this.#view.storageProblem) return void (await this.reload());
    const status = await this.#site.guard.read(this.directory.path, () => this.directory.status(), { isRoutine: true });
    if (status) this.take({ saw: 'status', status, at: performance.now() });
  }

  /** Carries out the steps that are due in the pod's directory. What fails is shown, and tried at the next call. */
  async advance(): Promise<void> {
    try {
      if (this.step.do === 'withdraw') await this.#withdraw();
      else if (this.step.do === 'check-runner') await this.#checkRunner();
      else if (this.step.do !== 'conclude') await this.readStatus();
      if (this.step.do === 'conclude') await this.#conclude();
    } catch (error) {
      if (!this.#view.storageProblem) this.warn('cannot use the directory of a pod', error);
      this.#view.storageProblem ??= { reason: 'StorageUnavailable', message: messageOf(error) };
      this.take({ saw: 'unreadable' });
    }
  }

  /** Ends a pod that has not started, and is true unless it has. */
  async endUnstarted(failure?: Failure): Promise<boolean> {
    if (this.#state.runner.is !== 'absent' || !(await this.directory.preventStart())) return false;
    await this.#end({ failure });
    return true;
  }

  async stop(graceSeconds: number): Promise<void> {
    this.take({ saw: 'stop' });
    if (this.#state.ending) return;
    const directory = this.usableDirectory();
    const hasStarted = await this.endUnstarted().then(
      (isEnded) => !isEnded,
      (error: unknown) => {
        if (!isDiskFull(error)) throw error;
        // A user who is making room must be able to delete pods, so cancelling has to do.
        this.release();
        return false;
      },
    );
    if (hasStarted) return directory.stop(graceSeconds);
    const id = jobIdOf(this.#state);
    if (id !== undefined) this.#site.queue.cancelSoon(id);
  }

  /** Returns once nothing of the pod can run. */
  async kill(signal: AbortSignal): Promise<void> {
    const { queue } = this.#site;
    this.release();
    // If the disk is full or hangs, cancelling has to do.
    await withDeadline(STOP_MS, signal, () => this.stop(0)).catch((error: unknown) => {
      this.warn('cannot stop a pod', error);
    });
    await this.conditions.until(() => this.#state.job.is !== 'submitting', signal);
    if (!mayRun(this.#state)) return;
    if (jobIdOf(this.#state) === undefined) await queue.nextListing(signal);
    const id = jobIdOf(this.#state);
    // A submission that had no answer may still make a job, or have made two.
    queue.lookOut();
    if (id === undefined) return;
    await queue.cancel(id).catch((error: unknown) => {
      throw new Error(`cannot cancel ${this.label}: ${messageOf(error)}`, { cause: error });
    });
    // A job whose runner has not started can no longer run the pod. Any other is waited for.
    const isWithdrawn = this.#state.ending !== undefined && this.#state.runner.is === 'absent';
    if (!isWithdrawn) await this.conditions.until(() => !mayRun(this.#state), signal);
  }

  /** Cancels those of the jobs in its directory that must not run. */
  cancelUnwanted(jobs: BatchJob[], begunAt: number): void {
    const { queue } = this.#site;
    for (const { id } of unwantedJobs(this.#state, jobs, begunAt)) queue.cancelSoon(id);
    // The pod may run and end between two listings, and leave a duplicate behind.
    if (jobs.filter(({ state }) => state !== 'ended').length > 1) queue.lookOut();
  }

  /** What to ask the batch system's history, unless the job's output cannot be read at present. */
  async historyQuestion(): Promise<{ id: string; directory: string; output: string } | undefined> {
    const id = jobIdOf(this.#state);
    const output = await this.read(async () => (await this.files.readOutput()) ?? '').catch(() => undefined);
    return id === undefined || output === undefined ? undefined : { id, directory: this.directory.path, output };
  }

  warn(message: string, error: unknown): void {
    this.logger.warn(message, { error: messageOf(error) });
  }

  /** Runs short work on the pod's directory, and throws if that hangs. */
  read<T>(work: () => Promise<T>): Promise<T> {
    return this.#site.guard.read(this.directory.path, work);
  }

  /** Throws while the directory is known to hang. */
  usableDirectory(): PodDirectory {
    this.#site.guard.refuseIfHung(this.directory.path);
    return this.directory;
  }

  async #checkRunner(): Promise<void> {
    const begunAt = performance.now();
    const answer = withDeadline(RUNNER_ANSWER_MS, undefined, () => this.directory.refresh());
    const hasAnswered = await answer.then(
      () => true,
      () => false,
    );
    const heartbeat = await this.read(() => readHeartbeat(this.directory.path));
    // Last, so that a pod is judged only by a status that was read after the silence.
    await this.reload();
    this.take({ saw: 'runner', heartbeat, hasAnswered, begunAt, at: performance.now() });
  }

  async #withdraw(): Promise<void> {
    const output = await this.read(() => this.files.readOutput());
    const hasOutputFile = output !== undefined;
    const wasGivenHost = this.#view.job?.host !== undefined;
    const hasFailedToLaunch = await askAboutLaunch(this, { hasOutputFile, wasGivenHost }, this.#site);
    await this.reload();
    const id = jobIdOf(this.#state);
    if (this.step.do !== 'withdraw') return;
    const mayHaveBeenAway = this.directory.wasAwayLately || !this.#hasWatched;
    if (id !== undefined && deservesAnotherJob(this.#state, { hasOutputFile, mayHaveBeenAway, hasFailedToLaunch })) {
      const message = `${this.label} was not launched, or did not see the pod's directory, so it is replaced`;
      await this.files.retire([...this.#state.retired, id]);
      this.#view.addEvent({ type: 'Warning', reason: 'Resubmitting', message });
      await this.reload();
    } else if (!(await this.endUnstarted(this.#verdict(output)))) {
      await this.reload();
    }
  }

  async #conclude(): Promise<void> {
    const output = await this.read(() => this.files.readOutput());
    if (this.step.do === 'conclude') await this.#end({ failure: this.#verdict(output) });
  }

  #verdict(output: string | undefined): Failure | undefined {
    const { job, runner } = this.#state;
    const lastWord = job.is === 'ended' ? job.job : undefined;
    const hasStarted = runner.is !== 'absent';
    return verdictOn({ label: this.label, job: lastWord, hasStarted, status: statusOf(this.#state), output });
  }

  async #end(ending: Ending): Promise<void> {
    // On a full disk the pod ends all the same; after a restart the same conclusion is drawn again.
    const saved = await this.files.saveEnding(ending).catch(() => ending);
    await this.directory
      .removeSecrets()
      .catch((error: unknown) => this.warn('cannot remove the secret files of a pod', error));
    const { job, runner } = this.#state;
    const isRequeued = job.is === 'ended' && job.job.cause?.reason === REQUEUED;
    if (isRequeued) this.#site.queue.cancelSoon(job.id);
    // Should the job turn up after all, a listing has it cancelled.
    if (job.is !== 'none' && runner.is !== 'done') this.#site.queue.lookOut();
    this.take({ saw: 'ending', ending: saved });
  }

  #saveShown(): void {
    const shown: Shown = { job: this.#view.job, reason: this.#view.holdUp?.reason };
    if (shown.job === this.#saved.job && shown.reason === this.#saved.reason) return;
    this.#saved = shown;
    this.files.saveShown(shown);
  }

  /** By the time of the submission's mark, which outlives a restart of this process. */
  async #measureQueueTime(): Promise<void> {
    const ms = await this.read(() => this.files.submissionAgeMs()).catch(() => undefined);
    if (ms !== undefined) this.#site.metrics.observeQueueTime(ms);
  }
}
