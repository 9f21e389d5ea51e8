import { randomUUID } from 'node:crypto';
import { RemoteProvider, serveProvider } from 'podferry';
import slurmProvider from 'podferry/slurm';
import { behavesLikeAProvider, MemoryProvider } from 'podferry/testing';
import processProvider from '#examples/process/index.js';
import { silentLogger } from '#lib/common/logger.js';
import { IMAGE, sharedSandbox, tempDir, testImages, together } from '../support/index.js';

const SIMULATED_HOOKS = ['features', 'stopPod', 'updatePod', 'watchPods', 'nodeStatus', 'logs'];
const ALL_HOOKS = [...SIMULATED_HOOKS, 'exec', 'attach', 'portForward', 'stats', 'backendId'];

/** Each provider gets an executor of its own, so that a restart is one of both ends. */
const overTheLink = (makeProvider) => async () => {
  const [provider, token] = [await makeProvider(), randomUUID()];
  const executor = await serveProvider(provider, { host: '127.0.0.1', port: 0, token });
  const remote = new RemoteProvider({ url: executor.url, token });
  const closeRemote = remote.close.bind(remote);
  remote.close = async () => {
    await closeRemote();
    await executor.close();
    await provider.close?.();
  };
  return remote;
};

describe('the contract is kept by', () => {
  const it = together(16);
  const [processDir, slurmDir, sharedDir] = [tempDir(), tempDir(), tempDir()];
  const memory = new MemoryProvider();
  let slurmOptions;
  before(async () => {
    const { providerOptions } = await sharedSandbox();
    // These jobs run as this account, which may not own the sandbox's copy of the image.
    const { busybox } = await testImages();
    slurmOptions = {
      ...providerOptions,
      directory: slurmDir,
      images: { ...providerOptions.images, aliases: { [IMAGE]: busybox.directory } },
      volumesDirectory: tempDir(),
      allowedFolders: [...providerOptions.allowedFolders, sharedDir],
    };
  });

  const providers = {
    memory: [() => memory, { runsCommands: false, hooks: SIMULATED_HOOKS }],
    process: [() => processProvider({ directory: processDir }, silentLogger), { sharedDir, hooks: ALL_HOOKS }],
    Slurm: [
      () => slurmProvider(slurmOptions, silentLogger),
      { sharedDir, image: IMAGE, hooks: [...ALL_HOOKS, 'createVolume'] },
    ],
  };
  for (const [name, [makeProvider, options]] of Object.entries(providers)) {
    for (const [way, make] of Object.entries({ directly: makeProvider, 'over the link': overTheLink(makeProvider) })) {
      behavesLikeAProvider(make, {
        ...options,
        it: (title, body) => it(`the ${name} provider, ${way}: ${title}`, body),
      });
    }
  }
});
