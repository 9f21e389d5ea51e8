/** Time for the runner to begin and to report, beyond the pod's grace period. */
const MARGIN_SECONDS = 10;
/** Slurm looks at time limits this often, and so warns up to this much earlier than asked. */
const TICK_SECONDS = 30;
const LONGEST_WARNING_SECONDS = 65_535;

/**
 * Reads `m`, `m:s`, `h:m:s`, `d-h`, `d-h:m` and `d-h:m:s`, rounded up to minutes as Slurm keeps them. Anything else
 * is no limit.
 */
export function limitSeconds(time: string): number {
  const [, days, clock = '0'] = /^(?:(\d+)-)?(\d+(?::\d+){0,2})$/.exec(time) ?? [];
  const parts = clock.split(':').map(Number);
  const [hours = 0, minutes = 0, seconds = 0] = days === undefined && parts.length < 3 ? [0, ...parts] : parts;
  const allHours = Number(days ?? 0) * 24 + hours;
  const allMinutes = allHours * 60 + minutes + Math.ceil(seconds / 60);
  return allMinutes * 60 || Infinity;
}

/** How long before the time limit to have the runner warned: never so long that it might not be up yet. */
export function warningSeconds(graceSeconds: number, time = ''): number {
  return Math.min(
    graceSeconds + MARGIN_SECONDS,
    limitSeconds(time) - TICK_SECONDS - MARGIN_SECONDS,
    LONGEST_WARNING_SECONDS,
  );
}
