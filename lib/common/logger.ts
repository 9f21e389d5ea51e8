import type { Logger } from '../provider/index.js';

const ignore = (): void => undefined;

/** The library says nothing until it is given a logger. */
export const silentLogger: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore };

/** A logger that adds `bound` to every entry. */
export function withFields(logger: Logger, bound: object): Logger {
  const at = (level: keyof Logger) => (message: string, fields?: object) =>
    logger[level](message, { ...bound, ...fields });
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}

/** All of an error that may be logged: the object itself can carry a request, and so a secret. */
export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && error.message === '') return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message : String(error);
}
