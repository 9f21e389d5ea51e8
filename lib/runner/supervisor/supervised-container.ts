import { join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { withPodIP } from '../../pod-spec/pod-ip.js';
import { allContainers } from '../../pod-spec/pods.js';
import { pause } from '../../common/time.js';
import type {
  Container,
  ContainerReport,
  ContainerState,
  PodEvent,
  ResolvedPod,
  Termination,
} from '../../provider/index.js';
import { CannotCreate, type Launcher, type RunningContainer } from '../process/launcher.js';
import { LogWriter } from '../../pod-dir/logs/writer.js';
import type { Volumes } from '../volumes/volumes.js';
import { ContainerRun } from './container-run.js';
import { oomKills } from './oom.js';
import type { StatusBoard } from './status-board.js';
import { goDuration, podRef } from '../wording.js';

const BACK_OFF = { firstSeconds: 10, longestSeconds: 300, resetAfterMs: 600_000 };
const CREATE_RETRY_MS = 10_000;
const MESSAGE = { podBytes: 12 * 1024, logLines: 80, logBytes: 2048 };
const KILLED = 137;

/** What the containers of a pod share. */
export interface PodContext {
  /** The pod with all updates so far. */
  readonly resolved: ResolvedPod;
  /** Waits for an update, at most so long. */
  nextUpdate(ms: number, signal: AbortSignal): Promise<void>;
  podIP: string;
  board: StatusBoard;
  volumes: Volumes;
  launcher: Launcher;
  logs: { folder: string; rotateBytes: number };
  imageID(container: string): string | undefined;
}

/** A promise and the function that resolves it. */
function latch(): { reached: Promise<void>; open: () => void } {
  let open = (): void => undefined;
  return { reached: new Promise((resolve) => (open = resolve)), open };
}

export const graceOf = ({ pod }: ResolvedPod): number => pod.spec.terminationGracePeriodSeconds ?? 30;

/** One container of the pod through all its runs: starting, restarting with back-off, and reporting. */
export class SupervisedContainer {
  readonly #policy: ResolvedPod['restartPolicy'];
  readonly #pod: PodContext;
  /** The present run, while it has not ended. */
  run: ContainerRun | undefined;
  /** Resolves when the container will not run again: true if it last exited with 0. Resolved until `begin`. */
  finished: Promise<boolean> = Promise.resolve(false);
  /** The first `postStart` hook is over. */
  readonly hooked = latch();
  /** It has passed its hook and startup probe, at least once. */
  readonly started = latch();

  readonly #stopped = new AbortController();
  /** Repeats the stop on a run whose start was under way. */
  #stopRun: ((run: ContainerRun) => void) | undefined;
  #attempt = -1;
  #previous: Termination | undefined;
  #latest: Termination | undefined;

  constructor(
    readonly spec: Container,
    policy: ResolvedPod['restartPolicy'],
    pod: PodContext,
  ) {
    this.#policy = policy;
    this.#pod = pod;
  }

  begin(): void {
    this.finished = this.#supervise().finally(() => {
      this.hooked.open();
      this.started.open();
    });
  }

  /** Starts nothing more, and ends the present run gracefully. It gets SIGTERM once `turn` has come. */
  stop(graceSeconds: number, turn?: Promise<unknown>): void {
    this.#end((run) => run.stop(graceSeconds, `Stopping container ${this.spec.name}`, turn));
  }

  kill(): void {
    this.#end((run) => run.kill());
  }

  #end(stopRun: (run: ContainerRun) => void): void {
    this.#stopped.abort();
    this.#stopRun = stopRun;
    if (this.run) stopRun(this.run);
  }

  async #supervise(): Promise<boolean> {
    const { signal } = this.#stopped;
    for (let delaySeconds = 0; !signal.aborted;) {
      const termination = await this.#runOnce();
      if (!termination) break;
      [this.#previous, this.#latest] = [this.#latest, termination];
      this.#report({ terminated: termination }, this.#previous);
      this.hooked.open();
      if (signal.aborted || this.#policy === 'Never' || (this.#policy === 'OnFailure' && termination.exitCode === 0))
        return termination.exitCode === 0;
      if (Date.now() - Date.parse(termination.startedAt ?? '') > BACK_OFF.resetAfterMs) delaySeconds = 0;
      if (delaySeconds > 0) await this.#backOff(delaySeconds);
      delaySeconds = Math.min(BACK_OFF.longestSeconds, delaySeconds * 2 || BACK_OFF.firstSeconds);
    }
    if (this.#latest) this.#report({ terminated: this.#latest }, this.#previous);
    return false;
  }

  #backOff(seconds: number): Promise<void> {
    const { name } = this.spec;
    const pod = podRef(this.#pod.resolved.pod);
    const message = `back-off ${goDuration(seconds)} restarting failed container=${name} pod=${pod}`;
    this.#report({ waiting: { reason: 'CrashLoopBackOff', message } }, this.#latest);
    this.#event('Warning', 'BackOff', `Back-off restarting failed container ${name} in pod ${pod}`);
    return pause(seconds * 1000, this.#stopped.signal);
  }

  /** How the run ended, or `undefined` if the container was stopped before it began. */
  async #runOnce(): Promise<Termination | undefined> {
    const oomKillsBefore = oomKills();
    const running = await this.#create();
    if (!running) return undefined;
    const { logs, podIP, resolved } = this.#pod;
    const log = new LogWriter(join(logs.folder, this.spec.name), this.#attempt + 1, logs.rotateBytes, (error) =>
      this.#event(
        'Warning',
        'FailedLogWrite',
        `Output is being lost, because the log cannot be written: ${messageOf(error)}`,
      ),
    );
    await log.open();
    this.#attempt += 1;
    this.#event('Normal', 'Created', `Created container: ${this.spec.name}`);
    if (running instanceof Error) return log.close().then(() => this.#startError(running));
    const run = new ContainerRun(running, this.spec, podIP, graceOf(resolved), log, {
      event: (...event) => this.#event(...event),
      changed: () => this.#reportRunning(run),
    });
    this.run = run;
    this.#stopRun?.(run);
    this.#reportRunning(run);
    void run.hooked.then(this.hooked.open);
    const exitCode = await run.ended;
    this.run = undefined;
    const reason = exitCode === KILLED && !run.killed && oomKills() > oomKillsBefore ? 'OOMKilled' : undefined;
    const times = { startedAt: new Date(run.startedMs).toISOString(), finishedAt: new Date().toISOString() };
    return { exitCode, reason, message: await this.#message(running.release(), exitCode), ...times };
  }

  /** Waits, visibly, for as long as the container cannot be made. An error means that it was made but its command cannot start. */
  async #create(): Promise<RunningContainer | Error | undefined> {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      const { resolved } = this.#pod;
      try {
        return await this.#launch(resolved);
      } catch (error) {
        if (signal.aborted) break;
        if (!(error instanceof CannotCreate)) return new Error(messageOf(error));
        this.#report({ waiting: { reason: error.reason, message: error.message } }, this.#latest);
        this.#event(
          'Warning',
          error.eventReason,
          error.eventReason === 'Failed' ? `Error: ${error.message}` : error.message,
        );
        this.hooked.open();
        if (resolved === this.#pod.resolved) await this.#pod.nextUpdate(CREATE_RETRY_MS, signal);
      }
    }
    return undefined;
  }

  #launch({ initContainers, containers, volumes }: ResolvedPod): Promise<RunningContainer> {
    const resolved = [...initContainers, ...containers].find(({ name }) => name === this.spec.name);
    if (!resolved) throw new Error('the resolved pod lacks this container');
    const container = withPodIP(resolved, this.#pod.podIP);
    return this.#pod.launcher(
      { container, spec: this.spec, mounts: this.#pod.volumes.mountsFor(container, volumes) },
      this.#stopped.signal,
    );
  }

  #startError({ message }: Error): Termination {
    const now = new Date().toISOString();
    this.#event('Warning', 'Failed', `Error: ${message}`);
    return { exitCode: 128, reason: 'StartError', message, startedAt: now, finishedAt: now };
  }

  async #message(written: string, exitCode: number): Promise<string | undefined> {
    const fromLog = written === '' && exitCode !== 0 && this.spec.terminationMessagePolicy === 'FallbackToLogsOnError';
    const message = fromLog ? await this.#endOfLog().catch(() => Buffer.alloc(0)) : Buffer.from(written);
    return (
      message.toString('utf8', 0, Math.floor(MESSAGE.podBytes / allContainers(this.#pod.resolved.pod).length)) ||
      undefined
    );
  }

  async #endOfLog(): Promise<Buffer> {
    const { openLog } = await import('../../pod-dir/logs/reader.js');
    const options = {
      attempt: this.#attempt,
      tailLines: MESSAGE.logLines,
      previous: false,
      follow: false,
      timestamps: false,
    };
    let end = Buffer.alloc(0);
    for await (const chunk of await openLog(join(this.#pod.logs.folder, this.spec.name), options, async () => false)) {
      end = Buffer.concat([end, chunk as Buffer]).subarray(-MESSAGE.logBytes);
    }
    return end;
  }

  #reportRunning({ startedMs, started, ready }: ContainerRun): void {
    this.#report({ running: { startedAt: new Date(startedMs).toISOString() } }, this.#latest, { started, ready });
    if (started) this.started.open();
  }

  #report(
    state: ContainerState,
    lastTermination: Termination | undefined,
    health?: Pick<ContainerReport, 'started' | 'ready'>,
  ): void {
    const { name } = this.spec;
    this.#pod.board.container({
      name,
      state,
      lastTermination,
      restartCount: Math.max(0, this.#attempt),
      imageID: this.#pod.imageID(name),
      ...health,
    });
  }

  #event(type: PodEvent['type'], reason: string, message: string): void {
    this.#pod.board.event({ type, reason, message, container: this.spec.name });
  }
}
