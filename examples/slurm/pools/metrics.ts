import { Gauge, Registry } from 'prom-client';
import { isWaiting, type PoolState } from './pool-state.js';

export type PoolContent = Pick<PoolState, 'allocations' | 'tickets'>;

/** The series of the pools whose folders could be read, by name, as Prometheus text. */
export function poolMetrics(states: Map<string, PoolContent>): Promise<string> {
  const registry = new Registry();
  const gauge = (name: string, help: string): Gauge =>
    new Gauge({ name, help, labelNames: ['pool', 'state'], registers: [registry] });
  const allocations = gauge('podferry_pool_allocations', "A pool's Slurm jobs, by state.");
  const pods = gauge('podferry_pool_pods', 'The pods of a pool, by state.');
  for (const [pool, state] of states) {
    const inPhase = (wanted: string): number => state.allocations.filter(({ phase }) => phase === wanted).length;
    const running = state.tickets.filter(({ allocation, end }) => allocation?.phase === 'ready' && !end);
    allocations.set({ pool, state: 'queued' }, inPhase('coming'));
    allocations.set({ pool, state: 'running' }, inPhase('ready'));
    pods.set({ pool, state: 'waiting' }, state.tickets.filter(isWaiting).length);
    pods.set({ pool, state: 'running' }, running.length);
  }
  return registry.metrics();
}
