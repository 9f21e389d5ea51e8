import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { open, readdir, readFile } from 'node:fs/promises';
import { type Logger, optionSchemas, parseOptions, type Provider } from 'podferry';
import { type BatchJob, BatchProvider, type BatchSystem, type Submission } from 'podferry/runner';
import { z } from 'zod';

/** The name under which runners show in the process table. */
const TITLE = 'podferry-process';

/** The settings of the process provider. */
export const optionsSchema = z.strictObject({
  /** Holds each pod's state and logs. */
  directory: optionSchemas.path,
  /** Where this process listens for its pods' statuses. */
  executorAddress: optionSchemas.host.default('127.0.0.1'),
  /** The IP address of every pod. */
  podAddress: optionSchemas.host.default('127.0.0.1'),
});

/** Detached, so that the pod outlives this process. */
async function submit({ command, directory, outputFile }: Submission): Promise<string> {
  const [program, ...args] = command();
  const output = await open(outputFile, 'a');
  try {
    const env = { PATH: process.env.PATH, TMPDIR: process.env.TMPDIR };
    const child = spawn(program, args, {
      argv0: TITLE,
      cwd: directory,
      env,
      detached: true,
      stdio: ['ignore', output.fd, output.fd],
    });
    await once(child, 'spawn');
    child.unref();
    return String(child.pid);
  } finally {
    await output.close();
  }
}

/** Linux's process table is this batch system's queue. A runner's last argument is its pod's directory. */
async function list(): Promise<BatchJob[]> {
  const jobs: BatchJob[] = [];
  for (const id of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
    const commandLine = await readFile(`/proc/${id}/cmdline`, 'utf8').catch((error: NodeJS.ErrnoException) => {
      if (['ENOENT', 'ESRCH', 'EACCES', 'EPERM'].includes(error.code ?? '')) return '';
      throw error;
    });
    const words = commandLine.split('\0').slice(0, -1);
    if (words[0] === TITLE) jobs.push({ id, directory: words.at(-1) ?? '', state: 'running' });
  }
  return jobs;
}

/** The process table is always whole, so a job that it lacks is over. */
const find = async ({ id }: { id: string }): Promise<BatchJob | undefined> =>
  (await list()).find((job) => job.id === id);

/** Only runners are signalled: a process id that was recorded long ago may be another program's by now. */
async function cancel(ids: string[]): Promise<void> {
  for (const { id } of (await list()).filter((job) => ids.includes(job.id))) {
    try {
      process.kill(Number(id));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
    }
  }
}

/**
 * Runs each container's command on this host, as this user, with no image, volume or isolation: whoever can create a
 * pod gets a shell here.
 */
export default function createProvider(options: z.input<typeof optionsSchema>, logger: Logger): Provider {
  const { podAddress, ...settings } = parseOptions(optionsSchema, options, 'the process provider');
  const processes: BatchSystem = {
    name: 'Process',
    submit,
    list,
    find,
    cancel,
    settings: () => ({ address: podAddress }),
  };
  return new BatchProvider(processes, { ...settings, pollSeconds: 2, logger });
}
