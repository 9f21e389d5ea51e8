import { messageOf } from '../../common/logger.js';
import { LONGEST_TIMER_MS, pause } from '../../common/time.js';
import type { Container, PodEvent } from '../../provider/index.js';
import type { RunningContainer } from '../process/launcher.js';
import { copyOutput } from '../process/output.js';
import type { LogWriter } from '../../pod-dir/logs/writer.js';
import { type Action, type Target, perform } from './actions.js';
import { type ProbeKind, results } from './probes.js';

/** SIGKILL never follows SIGTERM sooner than this. */
const LEAST_GRACE_MS = 2000;

/** Takes a container's output as it comes. The container waits for it. */
export type Listener = (stream: 'stdout' | 'stderr', chunk: Buffer) => Promise<void>;

/** What a run tells its container. */
export interface RunObserver {
  event(type: PodEvent['type'], reason: string, message: string): void;
  /** `started` or `ready` has changed. */
  changed(): void;
}

const aborted = (signal: AbortSignal): Promise<unknown> =>
  signal.aborted
    ? Promise.resolve()
    : new Promise((resolve) => signal.addEventListener('abort', resolve, { once: true }));

/** One run of a container, from its start to its exit: output, hooks, probes and termination. */
export class ContainerRun implements Target {
  readonly #podGraceSeconds: number;
  readonly #observer: RunObserver;
  readonly startedMs = Date.now();
  readonly listeners = new Set<Listener>();
  started: boolean;
  ready: boolean;
  /** Whether the runner sent SIGKILL. */
  killed = false;
  /** Settles when the `postStart` hook has. */
  readonly hooked: Promise<boolean>;
  /** The exit code, once the log is complete. */
  readonly ended: Promise<number>;

  readonly #exited = new AbortController();
  /** Aborts when a stop begins, and at the exit. */
  readonly #stopping = new AbortController();
  /** Aborts at the stop's deadline, and at the exit. */
  readonly #overdue = new AbortController();
  #deadline: { ms: number; timer: NodeJS.Timeout } | undefined;

  constructor(
    readonly running: RunningContainer,
    readonly spec: Container,
    readonly podIP: string,
    podGraceSeconds: number,
    log: LogWriter,
    observer: RunObserver,
  ) {
    this.#podGraceSeconds = podGraceSeconds;
    this.#observer = observer;
    this.started = !spec.lifecycle?.postStart && !spec.startupProbe;
    this.ready = this.started && !spec.readinessProbe;
    this.ended = this.#follow(log);
    this.hooked = this.#hook('PostStart', spec.lifecycle?.postStart, this.#overdue.signal);
    void this.hooked.then((passed) => (passed ? this.#probe() : this.stop(podGraceSeconds, 'FailedPostStartHook')));
  }

  get hasExited(): boolean {
    return this.#exited.signal.aborted;
  }

  /** preStop, then SIGTERM once `turn` has come, then SIGKILL at the deadline. A repeat can only bring the deadline forward. */
  stop(graceSeconds: number, message: string, turn?: Promise<unknown>): void {
    const ms = Date.now() + graceSeconds * 1000;
    if (this.hasExited || (this.#deadline && this.#deadline.ms <= ms)) return;
    clearTimeout(this.#deadline?.timer);
    this.#deadline = {
      ms,
      timer: setTimeout(() => this.#overdue.abort(), Math.min(graceSeconds * 1000, LONGEST_TIMER_MS)),
    };
    if (this.#stopping.signal.aborted) return;
    this.#stopping.abort();
    this.#observer.event('Normal', 'Killing', message);
    void this.#terminate(graceSeconds > 0 ? this.spec.lifecycle?.preStop : undefined, turn);
  }

  kill(): void {
    if (this.hasExited) return;
    this.killed = true;
    this.running.kill();
  }

  async #terminate(preStop: Action | undefined, turn: Promise<unknown> | undefined): Promise<void> {
    const overdue = aborted(this.#overdue.signal);
    await Promise.race([this.#hook('PreStop', preStop, this.#overdue.signal).then(() => turn), overdue]);
    if (!this.hasExited) this.running.terminate();
    await Promise.all([overdue, pause(LEAST_GRACE_MS, this.#exited.signal)]);
    this.kill();
  }

  async #follow(log: LogWriter): Promise<number> {
    const write = { stdout: log.stream(), stderr: log.stream() };
    const copied = copyOutput(this.running, (stream, chunk) =>
      Promise.all([
        write[stream](chunk),
        ...[...this.listeners].map((listener) => this.#unlessAbandoned(listener(stream, chunk))),
      ]),
    );
    const code = await this.running.exited;
    clearTimeout(this.#deadline?.timer);
    for (const controller of [this.#exited, this.#stopping, this.#overdue]) controller.abort();
    await copied;
    await log.close();
    return code;
  }

  /** A listener that has stopped reading must not keep an ended container from being reported. */
  async #unlessAbandoned(delivery: Promise<void>): Promise<void> {
    const delivered = new AbortController();
    void delivery.then(() => delivered.abort());
    do await pause(LEAST_GRACE_MS, delivered.signal);
    while (!delivered.signal.aborted && !this.hasExited);
    if (!delivered.signal.aborted) this.listeners.clear();
  }

  /** Whether the hook passed. One that the container's end cut short is not worth an event. */
  async #hook(kind: 'PostStart' | 'PreStop', hook: Action | undefined, signal: AbortSignal): Promise<boolean> {
    const failure = hook && (await perform(hook, this, signal).catch(messageOf));
    // The kubelet ignores the status that an HTTP hook is answered with.
    if (failure === undefined || (hook?.httpGet && failure.startsWith('HTTP probe failed'))) return true;
    // The hook's output may hold secrets, so like the kubelet's event this one leaves it out.
    if (kind === 'PostStart' || !signal.aborted)
      this.#observer.event('Warning', `Failed${kind}Hook`, `${kind}Hook failed`);
    return false;
  }

  async #probe(): Promise<void> {
    const { startupProbe, livenessProbe, readinessProbe } = this.spec;
    if (startupProbe && !(await this.#await('Startup', startupProbe, () => true))) return;
    this.#set(true, !readinessProbe);
    if (livenessProbe) void this.#await('Liveness', livenessProbe, (healthy) => !healthy);
    if (readinessProbe)
      for await (const ready of this.#results('Readiness', readinessProbe, this.#exited.signal)) this.#set(true, ready);
  }

  /** Probes until a result is final, and stops the container if that is a failure. */
  async #await(kind: ProbeKind, probe: Action, isFinal: (healthy: boolean) => boolean): Promise<boolean> {
    for await (const healthy of this.#results(kind, probe, this.#stopping.signal)) {
      if (!isFinal(healthy)) continue;
      const message = `Container ${this.spec.name} failed ${kind.toLowerCase()} probe, will be restarted`;
      if (!healthy) this.stop(probe.terminationGracePeriodSeconds ?? this.#podGraceSeconds, message);
      return healthy;
    }
    return false;
  }

  #results(kind: ProbeKind, probe: Action, signal: AbortSignal): AsyncGenerator<boolean> {
    return results(kind, probe, this, signal, (message) => this.#observer.event('Warning', 'Unhealthy', message));
  }

  #set(started: boolean, ready: boolean): void {
    if (this.hasExited || (started === this.started && ready === this.ready)) return;
    this.started = started;
    this.ready = ready;
    this.#observer.changed();
  }
}
