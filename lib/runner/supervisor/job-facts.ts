import { hostname } from 'node:os';
import type { RunnerStatus } from '../../pod-dir/format.js';

function parseDetails(text: string): Record<string, string> | undefined {
  const entries = [...text.matchAll(/^([^=\n]+)=(.+)$/gm)].map(([, key = '', value = '']) => [key, value] as const);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** What the job's script tells the runner: the batch system's name for the host, and lines of `key=value`. */
export function jobFacts(): { host: string } & Pick<RunnerStatus, 'details'> {
  const { PODFERRY_HOST, PODFERRY_DETAILS = '' } = process.env;
  return { host: PODFERRY_HOST || hostname(), details: parseDetails(PODFERRY_DETAILS) };
}
