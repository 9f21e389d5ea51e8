import type { Settings } from './options.js';

/** `final`: the same job would be refused again. `full`: no job was made, but one may be later. */
export type RefusalKind = 'final' | 'full' | 'unclear';

/** Slurm's own words for trouble that passes. */
const PASSING = [
  // The controller is out of reach.
  /unable to (contact|establish|resolve)|timed? ?out|zero bytes|connection (refused|reset|failure|rejected|closed)/i,
  /communication|transport endpoint|missing socket|message (send|receive) failure|unexpected message/i,
  /standby mode|shutting down|authentication|munge|configuration (source|file)|slurm\.conf/i,
  // So is the database, which --clusters needs.
  /problem talking to the database|persistent connection|can't be reached now/i,
  // It is busy, or full.
  /temporarily|try again later|rate limit|queue full|MaxJobCount|nodes are busy|I\/O error|no space left/i,
  // It is closed for maintenance.
  /submissions disabled|not available now|inactive or drain|down, drained or reserved/i,
];
/** The account has as many jobs as it may, in Slurm's words or in those of a site's filter. */
const TOO_MANY_JOBS = /(Max|Grp)Submit|too many (\w+ ){0,3}jobs/i;
/** Slurm's names for the limits on one job's size. */
const SIZE_LIMIT = /\b(QOS|Assoc)[A-Z]\w+|\bMax\w+Per(Account|User)/;
const REFUSED = /\b(error|fatal|unrecognized|invalid|option|denied|rejected|not (allowed|permitted|supported))\b/i;

export const isPassing = (words: string): boolean => PASSING.some((pattern) => pattern.test(words));

/** What sbatch's failure means, from the lines of both its streams. */
export function classifyRefusal(lines: string[], own: Settings['refusals']): RefusalKind {
  const whole = lines.join('\n');
  const matchesAny = (sources: string[]): boolean => sources.some((source) => new RegExp(source, 'im').test(whole));
  // Earlier lines are free text of the site's, which may hold any word.
  const last = lines.at(-1) ?? '';

  // The operator cannot know that no job was made, so it is looked for.
  if (matchesAny(own.passing)) return 'unclear';
  if (matchesAny(own.final)) return 'final';
  // Before Slurm's other words, since it quotes the wrong value.
  if (/invalid .*specifi/i.test(last)) return 'final';
  if (isPassing(last)) return 'unclear';
  if (TOO_MANY_JOBS.test(whole)) return 'full';
  // One sentence covers a full queue and a job that is too large. The limit's name comes before it, if at all.
  if (last.includes('job submit limit')) return SIZE_LIMIT.test(whole) ? 'final' : 'full';
  if (/try again later/i.test(whole)) return 'unclear';
  return REFUSED.test(whole) ? 'final' : 'unclear';
}
