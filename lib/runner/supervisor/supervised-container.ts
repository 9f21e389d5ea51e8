import { pause } from '../../common/time.js';
import type { Container, ContainerReport, ContainerState, PodEvent, Termination } from '../../provider/index.js';
import { CannotCreate, type RunningContainer } from '../process/launcher.js';
import { goDuration, podRef } from '../wording.js';
import { ContainerRun } from './container-run.js';
import { awaitsImage, plannedImage, resolvedContainer, startContainer } from './container-start.js';
import { awaitJobSignals } from './job-signals.js';
import { oomKills } from './oom.js';
import { type PodContext, graceOf } from './pod-context.js';
import { type RestartPolicy, shouldRestart } from './restart-rules.js';
import { endOfLog, fitMessage } from './termination-message.js';
import { Milestone } from './waiting.js';

const BACK_OFF = { firstSeconds: 10, longestSeconds: 300, resetAfterMs: 600_000 };
const CREATE_RETRY_MS = 10_000;
const KILLED = 137;

/** One container of the pod through all its runs: starting, restarting with back-off, and reporting. */
export class SupervisedContainer {
  readonly spec: Container;
  /** The present run, while it has not ended. */
  run: ContainerRun | undefined;
  /** Where the latest run keeps what it wrote to its root. */
  writableLayer: string | undefined;
  /** Resolves when the container will not run again: true if it last exited with 0. Resolved until `begin`. */
  finished: Promise<boolean> = Promise.resolve(false);
  /** The first `postStart` hook is over. */
  readonly hooked = new Milestone();
  /** It has passed its hook and startup probe, at least once. */
  readonly started = new Milestone();

  readonly #policy: RestartPolicy;
  readonly #pod: PodContext;
  readonly #stopped = new AbortController();
  /** Repeats the stop on a run whose start was under way. */
  #stopRun: ((run: ContainerRun) => void) | undefined;
  #backOff: AbortController | undefined;
  #attempt = -1;
  #previous: Termination | undefined;
  #latest: Termination | undefined;
  /** The image of the latest run. */
  #image: Pick<ContainerReport, 'image' | 'imageID'> = {};
  #isBeingReplaced = false;
  /** Once it has finished: the last image that the pod named for it. */
  #finalImage: string | undefined;

  /** `policy` is the one that it has from the pod. */
  constructor(spec: Container, policy: RestartPolicy, pod: PodContext) {
    this.spec = spec;
    this.#policy = policy;
    this.#pod = pod;
  }

  begin(): void {
    this.finished = this.#supervise().finally(() => {
      this.#finalImage = this.#image.image;
      this.hooked.reach();
      this.started.reach();
    });
  }

  /** Starts nothing more, and ends the present run gracefully. It gets its stop signal once `after` has settled. */
  stop(graceSeconds: number, after?: Promise<unknown>): void {
    this.#end((run) => run.stop(graceSeconds, `Stopping container ${this.spec.name}`, after));
  }

  kill(): void {
    this.#end((run) => run.kill());
  }

  /** Follows an edit of the container's image, which replaces a running container whatever its restart policy. */
  update(): void {
    const { name } = this.spec;
    const wanted = this.#wantedImage;
    if (wanted === this.#image.image || this.#stopped.signal.aborted) return;
    this.#backOff?.abort();
    if (this.run && !this.run.hasExited) {
      this.#isBeingReplaced = true;
      this.run.stop(this.#graceSeconds, `Container ${name} definition changed, will be restarted`);
    }
    if (this.#finalImage !== undefined && this.#finalImage !== wanted) {
      this.#finalImage = wanted;
      this.#event('Warning', 'ImageChangeIgnored', `Container ${name} has finished, so its new image will not run`);
    }
  }

  get #wantedImage(): string | undefined {
    return resolvedContainer(this.#pod.inbox.orders, this.spec.name)?.image;
  }

  get #graceSeconds(): number {
    return graceOf(this.#pod.inbox.orders.resolved);
  }

  #end(stopRun: (run: ContainerRun) => void): void {
    this.#stopped.abort();
    this.#backOff?.abort();
    this.#stopRun = stopRun;
    if (this.run) stopRun(this.run);
  }

  async #supervise(): Promise<boolean> {
    const { signal } = this.#stopped;
    let delaySeconds = 0;
    while (!signal.aborted) {
      const termination = await this.#runOnce();
      if (!termination) break;
      this.#previous = this.#latest;
      this.#latest = termination;
      this.#report({ terminated: termination }, this.#previous);
      this.hooked.reach();
      const runsAgain = this.#isBeingReplaced || shouldRestart(this.spec, this.#policy, termination.exitCode);
      if (signal.aborted || !runsAgain) return termination.exitCode === 0;
      const ranLong = Date.now() - Date.parse(termination.startedAt ?? '') > BACK_OFF.resetAfterMs;
      const hasNewImage = (): boolean => this.#isBeingReplaced || this.#wantedImage !== this.#image.image;
      if (ranLong) delaySeconds = 0;
      if (delaySeconds > 0 && !hasNewImage()) await this.#waitOutBackOff(delaySeconds);
      const doubled = Math.min(BACK_OFF.longestSeconds, delaySeconds * 2 || BACK_OFF.firstSeconds);
      delaySeconds = hasNewImage() ? 0 : doubled;
      this.#isBeingReplaced = false;
    }
    if (this.#latest) this.#report({ terminated: this.#latest }, this.#previous);
    return false;
  }

  #waitOutBackOff(seconds: number): Promise<void> {
    const { name } = this.spec;
    const pod = podRef(this.#pod.inbox.orders.resolved.pod);
    const message = `back-off ${goDuration(seconds)} restarting failed container=${name} pod=${pod}`;
    this.#report({ waiting: { reason: 'CrashLoopBackOff', message } }, this.#latest);
    this.#event('Warning', 'BackOff', `Back-off restarting failed container ${name} in pod ${pod}`);
    this.#backOff = new AbortController();
    return pause(seconds * 1000, this.#backOff.signal);
  }

  /** How the run ended, or `undefined` if the container was stopped before it began. */
  async #runOnce(): Promise<Termination | undefined> {
    const { name } = this.spec;
    const { logs, network } = this.#pod;
    const oomKillsBefore = oomKills();
    const running = await this.#create();
    if (!running) return undefined;
    const log = await logs.open(name, this.#attempt + 1, (text) => this.#event('Warning', 'FailedLogWrite', text));
    this.#attempt += 1;
    this.#event('Normal', 'Created', `Created container: ${name}`);
    if (running instanceof Error) {
      await log.close();
      return this.#startError(running);
    }
    for (const { reason, message } of running.warnings ?? []) this.#event('Warning', reason, message);
    const run: ContainerRun = new ContainerRun({
      running,
      spec: this.spec,
      network,
      log,
      podGraceSeconds: this.#graceSeconds,
      event: (...event) => this.#event(...event),
      changed: () => this.#reportRunning(run),
    });
    this.run = run;
    this.writableLayer = running.writableLayer;
    this.#stopRun?.(run);
    this.update();
    this.#reportRunning(run);
    void run.hooked.then(() => this.hooked.reach());
    const { exitCode, finishedMs, isLogWhole } = await run.ended;
    this.run = undefined;
    await awaitJobSignals(this.#stopped.signal);
    const isOutOfMemory = exitCode === KILLED && !run.killed && oomKills() > oomKillsBefore;
    return {
      exitCode,
      reason: isOutOfMemory ? 'OOMKilled' : undefined,
      message: await this.#message(running.release(), exitCode !== 0 && isLogWhole),
      startedAt: new Date(run.startedMs).toISOString(),
      finishedAt: new Date(finishedMs).toISOString(),
    };
  }

  /** Waits, visibly, for as long as the container cannot be made. An error means that its command cannot start. */
  async #create(): Promise<RunningContainer | Error | undefined> {
    const { inbox } = this.#pod;
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      const { orders } = inbox;
      if (awaitsImage(orders, this.spec.name)) {
        this.#reportWaiting({ reason: 'ContainerCreating' });
      } else {
        const outcome = await this.#launch();
        if (signal.aborted && outcome instanceof Error) break;
        if (!(outcome instanceof CannotCreate)) return outcome;
        const { reason, message, eventReason } = outcome;
        this.#reportWaiting({ reason, message });
        this.#event('Warning', eventReason, eventReason === 'Failed' ? `Error: ${message}` : message);
      }
      this.hooked.reach();
      if (orders === inbox.orders) await inbox.nextUpdate(CREATE_RETRY_MS, signal);
    }
    return undefined;
  }

  async #launch(): Promise<RunningContainer | Error> {
    const { orders } = this.#pod.inbox;
    const image = { image: this.#wantedImage, imageID: plannedImage(orders, this.spec.name)?.id };
    const outcome = await startContainer(this.spec, orders, this.#pod, this.#stopped.signal);
    if (!(outcome instanceof CannotCreate)) this.#image = image;
    return outcome;
  }

  #startError({ message }: Error): Termination {
    const now = new Date().toISOString();
    this.#event('Warning', 'Failed', `Error: ${message}`);
    return { exitCode: 128, reason: 'StartError', message, startedAt: now, finishedAt: now };
  }

  async #message(written: string, mayUseLog: boolean): Promise<string | undefined> {
    const { logs, inbox } = this.#pod;
    const fromLog = written === '' && mayUseLog && this.spec.terminationMessagePolicy === 'FallbackToLogsOnError';
    const message = fromLog
      ? await endOfLog(logs.folderOf(this.spec.name), this.#attempt).catch(() => Buffer.alloc(0))
      : Buffer.from(written);
    return fitMessage(message, inbox.orders.resolved.pod);
  }

  #reportWaiting(waiting: { reason: string; message?: string }): void {
    this.#report({ waiting }, this.#latest, { image: this.#wantedImage, imageID: undefined });
  }

  #reportRunning({ startedMs, started, ready }: ContainerRun): void {
    this.#report({ running: { startedAt: new Date(startedMs).toISOString() } }, this.#latest, { started, ready });
    if (started) this.started.reach();
  }

  #report(state: ContainerState, lastTermination: Termination | undefined, more?: Partial<ContainerReport>): void {
    const restartCount = Math.max(0, this.#attempt);
    this.#pod.board.container({ name: this.spec.name, state, lastTermination, restartCount, ...this.#image, ...more });
  }

  #event(type: PodEvent['type'], reason: string, message: string): void {
    this.#pod.board.event({ type, reason, message, container: this.spec.name });
  }
}
