import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import { providerMetrics } from '../../common/provider-metrics.js';
import type { Logger } from '../../provider/index.js';
import type { Telemetry } from '../telemetry.js';
import type { NodeView } from './node-view.js';

const PHASES = ['Pending', 'Running', 'Succeeded', 'Failed'];
/** From a provider that starts pods at once to a day in a batch queue. */
const START_BUCKETS = [0.5, 1, 2, 5, 10, 30, 60, 300, 900, 3600, 14_400, 86_400];
const CALL_BUCKETS = [0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120];

/** What `/metrics` shows. Each node has its own registry, so several can share a process. */
export class NodeMetrics implements Telemetry {
  readonly #view: NodeView;
  readonly #providerMetrics: () => Promise<string>;
  readonly #registry = new Registry();
  readonly #pods = this.#gauge('podferry_pods', 'Pods bound to this node, by phase.', ['phase']);
  readonly #leaseAge = this.#gauge('podferry_lease_age_seconds', 'Time since the lease was last renewed.');
  readonly #ready = this.#gauge('podferry_ready', 'Whether /readyz passes.');
  readonly #backendUp = this.#gauge('podferry_backend_up', 'Whether the backend answers and can take pods.');
  readonly #active = this.#gauge('podferry_active', 'Whether this process acts for the node. A standby does not.');
  readonly #certificateEnd = this.#gauge(
    'podferry_serving_certificate_expiry_timestamp_seconds',
    'When the serving certificate expires.',
  );
  readonly #streams = this.#gauge('podferry_server_open_requests', 'Requests being served, by route.', ['route']);
  readonly #memory = this.#gauge('process_resident_memory_bytes', "Resident memory of the node's process.");
  readonly #cpu = this.#counter('process_cpu_seconds_total', "CPU time of the node's process.");
  readonly #tokenRetries = this.#counter('podferry_token_retries_total', 'Token requests that had to be repeated.');
  readonly #apiRetries = this.#counter('podferry_api_retries_total', 'API calls that failed for a passing reason.');
  readonly #providerErrors = this.#counter('podferry_provider_errors_total', 'Provider calls that failed, by method.', [
    'method',
  ]);
  readonly #refusals = this.#counter('podferry_server_refusals_total', 'Requests answered with an error, by status.', [
    'code',
  ]);
  readonly #startTime = new Histogram({
    name: 'podferry_pod_start_duration_seconds',
    help: 'Time from the creation of a pod until it left Pending.',
    buckets: START_BUCKETS,
    registers: [this.#registry],
  });
  readonly #callTime = new Histogram({
    name: 'podferry_provider_call_duration_seconds',
    help: 'Time that a call to the provider took, by method.',
    labelNames: ['method'],
    buckets: CALL_BUCKETS,
    registers: [this.#registry],
  });

  constructor(view: NodeView, logger: Logger) {
    this.#view = view;
    this.#providerMetrics = providerMetrics(view.provider, logger);
  }

  podStarted(seconds: number): void {
    if (Number.isFinite(seconds)) this.#startTime.observe(Math.max(0, seconds));
  }

  tokenRetried(): void {
    this.#tokenRetries.inc();
  }

  apiRetried(): void {
    this.#apiRetries.inc();
  }

  providerFailed(method: string): void {
    this.#providerErrors.inc({ method });
  }

  providerCalled(method: string, seconds: number): void {
    this.#callTime.observe({ method }, seconds);
  }

  backendChecked(isUp: boolean): void {
    this.#backendUp.set(Number(isUp));
  }

  roleChanged(isActive: boolean): void {
    this.#active.set(Number(isActive));
  }

  refused(code: number): void {
    this.#refusals.inc({ code });
  }

  /** Counts a request as open while it is served. */
  async whileOpen(route: string, serve: () => void | Promise<void>): Promise<void> {
    this.#streams.inc({ route });
    try {
      await serve();
    } finally {
      this.#streams.dec({ route });
    }
  }

  certificateExpires(timeMs: number): void {
    this.#certificateEnd.set(timeMs / 1000);
  }

  /** The node's series and those of its provider, in Prometheus' text format. */
  async text(): Promise<string> {
    const pods = this.#view.pods();
    for (const phase of PHASES) {
      const inPhase = pods.filter((pod) => (pod.status?.phase ?? 'Pending') === phase);
      this.#pods.set({ phase }, inPhase.length);
    }
    const leaseAge = this.#view.leaseAgeSeconds();
    if (leaseAge === undefined) this.#leaseAge.remove();
    else this.#leaseAge.set(leaseAge);
    this.#ready.set(this.#view.notReady() === undefined ? 1 : 0);
    this.#memory.set(process.memoryUsage.rss());
    const { user, system } = process.cpuUsage();
    this.#cpu.reset();
    this.#cpu.inc((user + system) / 1e6);
    const texts = await Promise.all([this.#registry.metrics(), this.#providerMetrics()]);
    return texts.join('');
  }

  #gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name, help, labelNames, registers: [this.#registry] });
  }

  #counter(name: string, help: string, labelNames: string[] = []): Counter {
    return new Counter({ name, help, labelNames, registers: [this.#registry] });
  }
}
