#!/usr/bin/env node
import { CommanderError } from 'commander';
import { messageOf } from '../common/logger.js';
import { EXIT, exit, exitCodeOf } from './exit.js';
import { buildProgram } from './program.js';

function report(error: unknown): number {
  // Commander has already said what was wrong, or printed the help that was asked for.
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.ok : EXIT.usage;
  for (const line of messageOf(error).split('\n')) console.error(`podferry: ${line}`);
  return exitCodeOf(error);
}

// A reader of the logs that goes away must not take the process with it.
process.stderr.on('error', () => undefined);

try {
  await buildProgram().parseAsync();
} catch (error) {
  process.exitCode = report(error);
}
await exit();
