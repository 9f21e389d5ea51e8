import type { Logger } from '../provider/index.js';

const MAX_CAUSES = 8;
const MAX_SHOWN_LENGTH = 200;
const SECRET_KEY = /token|secret|passw|auth|cookie|credential|key/i;

const ignore = (): void => undefined;

/** The library says nothing until it is given a logger. */
export const silentLogger: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore };

/** A logger that adds `bound` to every entry. */
export function withFields(logger: Logger, bound: object): Logger {
  const at = (level: keyof Logger) => (message: string, fields?: object) =>
    logger[level](message, { ...bound, ...fields });
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}

/** Only plain values at the top are shown: an object further in can be a request, with its credential. */
function showObject(thrown: object): string {
  if ('message' in thrown && typeof thrown.message === 'string') return thrown.message;
  const shown = Object.entries(thrown).filter(
    ([key, value]) => ['string', 'number', 'boolean'].includes(typeof value) && !SECRET_KEY.test(key),
  );
  return `an object was thrown: ${JSON.stringify(Object.fromEntries(shown)).slice(0, MAX_SHOWN_LENGTH)}`;
}

/** The words of whatever was thrown. The value itself must not be logged: it can carry a request, and so a secret. */
export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && error.message === '') return error.errors.map(messageOf).join('; ');
  if (error instanceof Error) return String(error.message);
  return typeof error === 'object' && error !== null ? showObject(error) : String(error);
}

/** What was thrown, and then each cause behind it. */
function chainOf(error: unknown): unknown[] {
  const chain = [error];
  while (chain.length < MAX_CAUSES) {
    const cause = (chain.at(-1) as { cause?: unknown } | null | undefined)?.cause;
    if (cause === undefined || cause === null || chain.includes(cause)) break;
    chain.push(cause);
  }
  return chain;
}

/** The message with those of its causes that it does not repeat: `fetch failed: connect ECONNREFUSED`. */
export function messageWithCauses(error: unknown): string {
  let whole = '';
  for (const message of chainOf(error).map(messageOf)) {
    if (!whole.includes(message)) whole += whole === '' ? message : `: ${message}`;
  }
  return whole || `${error instanceof Error ? error.name : 'an error'} without a message`;
}

/** The fields with which to log what someone else's code threw, whatever its type. */
export function errorFields(error: unknown): { error: string; stack: string | undefined } {
  const stacks = chainOf(error).flatMap((each) => (each instanceof Error && each.stack ? [each.stack] : []));
  return { error: messageWithCauses(error), stack: stacks.join('\nCaused by: ') || undefined };
}
