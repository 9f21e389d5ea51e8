export const EXIT = { ok: 0, failure: 1, usage: 2 } as const;

/** Goes by the error's name, since a provider may bring its own copy of the library. */
export const exitCodeOf = (error: unknown): number =>
  error instanceof Error && error.name === 'OptionsError' ? EXIT.usage : EXIT.failure;

/** Ends the process once its output is written, whatever timers or sockets a provider has left open. */
export async function exit(): Promise<never> {
  const open = [process.stdout, process.stderr].filter((stream) => stream.writableLength > 0 && stream.writable);
  await Promise.all(open.map((stream) => new Promise((resolve) => stream.write('', resolve))));
  process.exit();
}
