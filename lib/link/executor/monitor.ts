import { LRUCache } from 'lru-cache';
import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import { errorFields, messageOf, messageWithCauses } from '../../common/logger.js';
import { providerMetrics } from '../../common/provider-metrics.js';
import { type Context, findProviderError, type Logger, type NodeStatus, type Provider } from '../../provider/index.js';
import type { Method } from '../methods.js';

const DURATION_BUCKETS = [0.005, 0.025, 0.1, 0.5, 2.5, 10, 60];
/** The node repeats a failed call, and the log need not repeat its stack. */
const REPEAT_AFTER_MS = 600_000;
/** A stranger must not be able to fill the disk. Refusals past this are only counted. */
const LOGGED_REFUSALS_PER_MINUTE = 60;

/** What an executor says of its work: its log, its metrics and its health. */
export class ExecutorMonitor {
  readonly #providerMetrics: () => Promise<string>;
  readonly #logger: Logger;
  readonly #registry = new Registry();
  readonly #logged = new LRUCache<string, true>({ max: 4096, ttl: REPEAT_AFTER_MS });
  /** What the latest call of each method that speaks for the whole backend found wrong. */
  readonly #problems = new Map<string, string | undefined>();
  readonly #open = new Map<string, number>();
  #refusalWindow = { minute: 0, count: 0 };

  readonly #calls = new Counter({
    ...this.#series('calls_total', 'Calls of the provider that have ended: ok, cancelled, error or an error code.'),
    labelNames: ['method', 'outcome'],
  });
  readonly #durations = new Histogram({
    ...this.#series('call_duration_seconds', 'How long calls of the provider took, watches and streams aside.'),
    labelNames: ['method'],
    buckets: DURATION_BUCKETS,
  });
  readonly #openCalls = new Gauge({
    ...this.#series('open_calls', 'Calls, watches and streams that are under way.'),
    labelNames: ['method'],
  });
  readonly #refusals = new Counter({
    ...this.#series('refusals_total', 'Requests that were refused, by HTTP status.'),
    labelNames: ['status'],
  });
  readonly #lastCall = new Gauge(this.#series('last_call_timestamp_seconds', 'When a node last called; 0 if never.'));
  readonly #backendUp = new Gauge(this.#series('backend_up', '0 while the provider fails to list or has a problem.'));
  readonly #memory = new Gauge(this.#series('resident_memory_bytes', "The executor's resident memory."));

  constructor(provider: Provider, logger: Logger) {
    this.#providerMetrics = providerMetrics(provider, logger);
    this.#logger = logger;
  }

  /** Why the backend can take no pods, going by its latest answers to a node. */
  get problem(): string | undefined {
    return [...this.#problems.values()].find(Boolean);
  }

  openCalls(method: string): number {
    return this.#open.get(method) ?? 0;
  }

  /** Runs one call of the provider. `subject` tells its failures from those of calls about other pods. */
  async observe(method: Method, subject: string, ctx: Context, call: () => Promise<unknown>): Promise<unknown> {
    const labels = { method: method.name };
    const stopTimer = method.transport === 'call' ? this.#durations.startTimer(labels) : undefined;
    this.#lastCall.setToCurrentTime();
    this.#countOpen(method.name, 1);
    try {
      const result = await call();
      this.#calls.inc({ ...labels, outcome: 'ok' });
      this.#noteHealth(method, method.name === 'nodeStatus' ? (result as NodeStatus).problem : undefined);
      if (method.milestone) ctx.logger.info(`the provider ${method.milestone}`);
      return result;
    } catch (error) {
      const outcome = ctx.signal.aborted ? 'cancelled' : (findProviderError(error)?.code ?? 'error');
      this.#calls.inc({ ...labels, outcome });
      if (outcome !== 'cancelled' && outcome !== 'NotSupported') this.#noteHealth(method, messageWithCauses(error));
      if (outcome === 'error' || outcome === 'Rejected') this.#logFailure(method, subject, ctx.logger, error);
      throw error;
    } finally {
      stopTimer?.();
      this.#countOpen(method.name, -1);
    }
  }

  /** Notes a request that never reached the provider. */
  refused(status: number, error: unknown, from: string | undefined): void {
    const minute = Math.floor(Date.now() / 60_000);
    const count = minute === this.#refusalWindow.minute ? this.#refusalWindow.count + 1 : 1;
    this.#refusalWindow = { minute, count };
    this.#refusals.inc({ status });
    if (count > LOGGED_REFUSALS_PER_MINUTE) return;
    if (status === 500) this.#logger.warn('a request failed', { from, ...errorFields(error) });
    else this.#logger.info('refused a request', { status, from, error: messageOf(error) });
  }

  /** The executor's series and then the provider's, in Prometheus's text format. */
  async metrics(): Promise<string> {
    this.#backendUp.set(this.problem === undefined ? 1 : 0);
    this.#memory.set(process.memoryUsage.rss());
    return `${await this.#registry.metrics()}${await this.#providerMetrics()}`;
  }

  #series(name: string, help: string): { name: string; help: string; registers: Registry[] } {
    return { name: `podferry_executor_${name}`, help, registers: [this.#registry] };
  }

  #countOpen(method: string, change: number): void {
    this.#open.set(method, this.openCalls(method) + change);
    this.#openCalls.inc({ method }, change);
  }

  #noteHealth({ name }: Method, problem: string | undefined): void {
    if (name === 'nodeStatus' || name === 'listPods' || name === 'backendId') this.#problems.set(name, problem);
  }

  #logFailure({ name: method }: Method, subject: string, logger: Logger, error: unknown): void {
    if (!this.#isNews(`${method} ${subject}`, error)) return;
    const rejection = findProviderError(error);
    if (rejection)
      logger.info('the provider refused a call', { method, reason: rejection.reason, error: rejection.message });
    else logger.warn('a call of the provider failed', { method, ...errorFields(error) });
  }

  #isNews(about: string, error: unknown): boolean {
    const key = `${about} ${messageOf(error).slice(0, 200)}`;
    if (this.#logged.has(key)) return false;
    this.#logged.set(key, true);
    return true;
  }
}
