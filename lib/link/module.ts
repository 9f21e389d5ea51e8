import { messageOf } from '../common/logger.js';
import type { Finding, Logger, ProviderFactory } from '../provider/index.js';
import type { RemoteProviderOptions } from './client/options.js';
import { RemoteProvider } from './client/remote-provider.js';
import { encryptionFindings } from './client/findings.js';

export { remoteOptionsSchema as optionsSchema } from './client/options.js';

const createProvider: ProviderFactory<RemoteProviderOptions> = (options, logger) =>
  new RemoteProvider({ ...options, logger });
export default createProvider;

/** Checks that the executor answers to this credential. */
export async function doctor(options: RemoteProviderOptions, logger: Logger): Promise<Finding[]> {
  const provider = new RemoteProvider({ ...options, logger });
  const check = 'the executor answers';
  const fix = options.ssh
    ? 'run the same ssh command by hand: it must log in without a prompt, and the host key must be known'
    : 'start "podferry executor" there, and check the url, the credential and the CA';
  const answer = await provider.capabilities().then(
    ({ methods }): Finding => ({ check, ok: true, detail: `it offers ${methods.join(', ')}` }),
    (error: unknown): Finding => ({ check, ok: false, detail: messageOf(error), fix }),
  );
  await provider.close();
  return [answer, ...encryptionFindings(options)];
}
