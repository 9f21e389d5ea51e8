import winston from 'winston';
import { z } from 'zod';
import type { Logger } from '../provider/index.js';

export const logOptionsSchema = z.strictObject({
  level: z.enum(['error', 'warn', 'info', 'debug']).default('info'),
  format: z.enum(['text', 'json']).default('text'),
});

/** Quotes whatever could pass for another field or another line. */
const show = (value: unknown): string =>
  typeof value === 'string' && /^[\w./:@-]+$/.test(value) ? value : JSON.stringify(value);

const text = winston.format.printf(({ timestamp, level, message, ...fields }) => {
  const oneLine = String(message).replace(/\p{Cc}+/gu, ' ');
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  const pairs = given.map(([name, value]) => `${name}=${show(value)}`);
  return [timestamp, level.toUpperCase().padEnd(5), oneLine, ...pairs].join(' ');
});

/** One line an entry, on stderr. */
export function createLogger({ level, format }: z.output<typeof logOptionsSchema>): Logger {
  return winston.createLogger({
    level,
    format: winston.format.combine(winston.format.timestamp(), format === 'json' ? winston.format.json() : text),
    transports: [new winston.transports.Stream({ stream: process.stderr })],
  });
}
