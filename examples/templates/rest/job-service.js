// A stand-in for the job service. It ignores images, and runs each command on this host for whoever has its token.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

function startJob(id, { command, args, env, labels }) {
  const [program, ...words] = [...command, ...args];
  const child = spawn(program, words, { env: { PATH: process.env.PATH, ...env }, detached: true });
  const status = { id, labels, state: 'running' };
  const output = [];
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => output.push(chunk));
  child.on('error', ({ message }) => Object.assign(status, { state: 'ended', error: message }));
  child.on('close', (code) => Object.assign(status, { state: 'ended', exitCode: code ?? 137 }));
  const kill = () => child.pid && child.exitCode === null && !child.signalCode && process.kill(-child.pid, 'SIGKILL');
  return { status, output, kill };
}

/** Gives the status and the body of the reply. */
async function answer(queues, request) {
  const { pathname, searchParams } = new URL(request.url, 'http://localhost');
  const [, , queue, , id, part] = pathname.split('/');
  if (!queues.has(queue)) queues.set(queue, new Map());
  const jobs = queues.get(queue);
  if (id === undefined) return [200, { jobs: [...jobs.values()].map(({ status }) => status) }];
  if (request.method === 'PUT') {
    const wanted = await json(request);
    if (wanted.command.length === 0) return [422, { message: 'a command is required' }];
    if (!jobs.has(id)) jobs.set(id, startJob(id, wanted));
  }
  const job = jobs.get(id);
  if (!job) return [404, {}];
  if (part === 'log') return [200, Buffer.concat(job.output).subarray(Number(searchParams.get('offset')))];
  if (request.method === 'DELETE') {
    job.kill();
    jobs.delete(id);
  }
  return [200, job.status];
}

export async function startJobService() {
  const token = randomUUID();
  const queues = new Map();
  const server = createServer(async (request, response) => {
    const isAllowed = request.headers.authorization === `Bearer ${token}`;
    const [status, body] = isAllowed ? await answer(queues, request).catch(() => [400, {}]) : [401, {}];
    response.writeHead(status).end(Buffer.isBuffer(body) ? body : JSON.stringify(body));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    token,
    stop() {
      for (const jobs of queues.values()) jobs.forEach((job) => job.kill());
      server.close().closeAllConnections();
    },
  };
}
