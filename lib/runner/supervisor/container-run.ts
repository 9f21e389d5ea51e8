import { LONGEST_TIMER_MS, pause, whenAborted } from '../../common/time.js';
import type { LogWriter } from '../../pod-dir/logs/writer.js';
import type { Container, PodEvent } from '../../provider/index.js';
import type { PodNetwork } from '../ports/pod-network.js';
import type { RunningContainer } from '../process/launcher.js';
import { copyOutput } from '../process/output.js';
import { type Action, type ActionTarget, performHook } from './actions.js';
import { countGarbage } from './garbage.js';
import { type ProbeKind, probeResults } from './probes.js';

/** SIGKILL never follows the stop signal sooner than this. */
const LEAST_GRACE_MS = 2000;

/** Takes a container's output as it comes. The container waits for it. */
export type OutputListener = (stream: 'stdout' | 'stderr', chunk: Buffer) => Promise<void>;

/** What a run is made of, and whom it tells. */
export interface RunParts {
  running: RunningContainer;
  spec: Container;
  network: PodNetwork;
  log: LogWriter;
  podGraceSeconds: number;
  event(type: PodEvent['type'], reason: string, message: string): void;
  /** `started` or `ready` has changed. */
  changed(): void;
}

/** How a run ended. */
export interface RunEnd {
  exitCode: number;
  finishedMs: number;
  isLogWhole: boolean;
}

/** One run of a container, from its start to its exit: output, hooks, probes and termination. */
export class ContainerRun implements ActionTarget {
  readonly running: RunningContainer;
  readonly spec: Container;
  readonly network: PodNetwork;
  readonly startedMs = Date.now();
  readonly listeners = new Set<OutputListener>();
  started: boolean;
  ready: boolean;
  /** Whether the runner sent SIGKILL. */
  killed = false;
  /** Settles when the `postStart` hook has. */
  readonly hooked: Promise<boolean>;
  /** Resolves once the log is complete, or its disk has stalled. */
  readonly ended: Promise<RunEnd>;

  readonly #parts: RunParts;
  readonly #exited = new AbortController();
  /** Aborts when a stop begins, and at the exit. */
  readonly #stopping = new AbortController();
  /** Aborts at the stop's deadline, and at the exit. */
  readonly #overdue = new AbortController();
  #deadline: { ms: number; timer: NodeJS.Timeout } | undefined;

  constructor(parts: RunParts) {
    const { spec } = parts;
    this.#parts = parts;
    this.running = parts.running;
    this.spec = spec;
    this.network = parts.network;
    this.started = !spec.lifecycle?.postStart && !spec.startupProbe;
    this.ready = this.started && !spec.readinessProbe;
    this.ended = this.#follow(parts.log);
    this.hooked = this.#hook('PostStart', spec.lifecycle?.postStart, this.#overdue.signal);
    void this.hooked.then((passed) =>
      passed ? this.#probe() : this.stop(parts.podGraceSeconds, 'FailedPostStartHook'),
    );
  }

  get hasExited(): boolean {
    return this.#exited.signal.aborted;
  }

  warn(reason: string, message: string): void {
    this.#parts.event('Warning', reason, message);
  }

  /**
   * Runs `preStop`, sends the stop signal once `after` has settled, and SIGKILL at the deadline.
   * A repeat can only bring the deadline forward.
   */
  stop(graceSeconds: number, message: string, after?: Promise<unknown>): void {
    const ms = Date.now() + graceSeconds * 1000;
    if (this.hasExited || (this.#deadline && this.#deadline.ms <= ms)) return;
    clearTimeout(this.#deadline?.timer);
    this.#deadline = {
      ms,
      timer: setTimeout(() => this.#overdue.abort(), Math.min(graceSeconds * 1000, LONGEST_TIMER_MS)),
    };
    if (this.#stopping.signal.aborted) return;
    this.#stopping.abort();
    this.#parts.event('Normal', 'Killing', message);
    void this.#terminate(graceSeconds > 0 ? this.spec.lifecycle?.preStop : undefined, after);
  }

  kill(): void {
    if (this.hasExited) return;
    this.killed = true;
    this.running.kill();
  }

  async #terminate(preStop: Action | undefined, after: Promise<unknown> | undefined): Promise<void> {
    const overdue = whenAborted(this.#overdue.signal);
    await Promise.race([this.#hook('PreStop', preStop, this.#overdue.signal).then(() => after), overdue]);
    if (!this.hasExited) this.running.terminate();
    await Promise.all([overdue, pause(LEAST_GRACE_MS, this.#exited.signal)]);
    this.kill();
  }

  async #follow(log: LogWriter): Promise<RunEnd> {
    const write = { stdout: log.stream(), stderr: log.stream() };
    const copied = copyOutput(this.running, (stream, chunk) => {
      countGarbage(chunk);
      const deliveries = [...this.listeners].map((listener) => this.#unlessAbandoned(listener(stream, chunk)));
      return Promise.all([write[stream](chunk), ...deliveries]);
    });
    const exitCode = await this.running.exited;
    const finishedMs = Date.now();
    clearTimeout(this.#deadline?.timer);
    for (const controller of [this.#exited, this.#stopping, this.#overdue]) controller.abort();
    await copied;
    return { exitCode, finishedMs, isLogWhole: await log.close() };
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
    if (!hook || (await performHook(hook, this, signal))) return true;
    // The hook's output may hold secrets, so like the kubelet's event this one leaves it out.
    if (kind === 'PostStart' || !signal.aborted) this.warn(`Failed${kind}Hook`, `${kind}Hook failed`);
    return false;
  }

  async #probe(): Promise<void> {
    const { startupProbe, livenessProbe, readinessProbe } = this.spec;
    if (startupProbe && !(await this.#probeUntil('Startup', startupProbe, () => true))) return;
    this.#set(true, !readinessProbe);
    if (livenessProbe) void this.#probeUntil('Liveness', livenessProbe, (healthy) => !healthy);
    if (readinessProbe)
      for await (const ready of probeResults('Readiness', readinessProbe, this, this.#exited.signal))
        this.#set(true, ready);
  }

  /** Probes until a result is final, and stops the container if that is a failure. */
  async #probeUntil(kind: ProbeKind, probe: Action, isFinal: (healthy: boolean) => boolean): Promise<boolean> {
    for await (const healthy of probeResults(kind, probe, this, this.#stopping.signal)) {
      if (!isFinal(healthy)) continue;
      const message = `Container ${this.spec.name} failed ${kind.toLowerCase()} probe, will be restarted`;
      if (!healthy) this.stop(probe.terminationGracePeriodSeconds ?? this.#parts.podGraceSeconds, message);
      return healthy;
    }
    return false;
  }

  #set(started: boolean, ready: boolean): void {
    if (this.hasExited || (started === this.started && ready === this.ready)) return;
    this.started = started;
    this.ready = ready;
    this.#parts.changed();
  }
}
