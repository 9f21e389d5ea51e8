import type { Readable } from 'node:stream';
import type { Process } from './launcher.js';

const DRAIN = { tickMs: 100, ticks: 10 };
const KEPT_CHARACTERS = 10 * 1024;

/** Takes a process's output as it comes. The process waits for it. */
export type Sink = (stream: 'stdout' | 'stderr', chunk: Buffer) => Promise<unknown> | void;

/** Something that the process left running may keep the stream open, so after the exit this waits only a second. */
function drain(source: Readable, exited: Promise<unknown>, take: (chunk: Buffer) => ReturnType<Sink>): Promise<void> {
  return new Promise((resolve) => {
    let pending: Promise<unknown> = Promise.resolve();
    let ticks = 0;
    let timer: NodeJS.Timeout | undefined;
    const onData = (chunk: Buffer): void => {
      source.pause();
      pending = Promise.resolve(take(chunk)).then(() => source.resume());
    };
    const finish = (): void => {
      ticks = Infinity;
      clearInterval(timer);
      source.off('data', onData);
      void pending.then(() => resolve());
    };
    const tick = (): void => {
      if (source.isPaused()) return;
      ticks += 1;
      if (ticks >= DRAIN.ticks) finish();
    };
    if (source.destroyed) return resolve();
    source.on('data', onData).on('error', finish).once('close', finish).resume();
    void exited.then(() => {
      if (ticks === 0) timer = setInterval(tick, DRAIN.tickMs);
    });
  });
}

/** Hands all of a process's output to `sink`, and gives its exit code. */
export async function copyOutput(source: Process, sink: Sink): Promise<number> {
  await Promise.all(
    (['stdout', 'stderr'] as const).map((stream) =>
      drain(source[stream], source.exited, (chunk) => sink(stream, chunk)),
    ),
  );
  return source.exited;
}

/** Runs `copy` with a sink that keeps the start of the output. */
export async function collect(copy: (sink: Sink) => Promise<number>): Promise<{ code: number; output: string }> {
  let output = '';
  const code = await copy((_stream, chunk) => {
    output += chunk.toString('utf8', 0, Math.max(0, KEPT_CHARACTERS - output.length));
  });
  return { code, output: output.trim() };
}

/** Waits for a process, and gives its exit code and the start of its output. */
export const outcomeOf = (source: Process): ReturnType<typeof collect> => collect((sink) => copyOutput(source, sink));
