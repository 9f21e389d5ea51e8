import { parseOptions } from '../common/options.js';
import type { Finding, Logger } from '../provider/index.js';
import { encryptionFindings } from '../link/client/findings.js';
import { InterlinkProvider } from './client/interlink-provider.js';
import { type InterlinkOptions, interlinkOptionsSchema } from './client/options.js';

export { interlinkOptionsSchema as optionsSchema };

const LOST =
  'tokens and files are not renewed in running pods, pods stop without a grace period, containers are not restarted, ' +
  'and there is no exec, attach, port-forward or top';

export default function createProvider(options: InterlinkOptions, logger: Logger): InterlinkProvider {
  const provider = new InterlinkProvider(
    parseOptions(interlinkOptionsSchema, options, 'the interlink provider'),
    logger,
  );
  logger.warn("interLink's protocol cannot carry all that a pod may need", { lost: LOST });
  return provider;
}

/** Checks that the API server or plugin answers a ping. */
export async function doctor(options: InterlinkOptions, logger: Logger): Promise<Finding[]> {
  const provider = createProvider(options, logger);
  const { problem } = await provider.nodeStatus({ signal: AbortSignal.timeout(30_000) });
  await provider.close();
  const check = 'interLink answers a ping';
  const fix = 'check the url, the credential, and that "peer" says whether an API server or a plugin is there';
  return [
    problem ? { check, ok: false, detail: problem, fix } : { check, ok: true, detail: `it does, but ${LOST}` },
    ...encryptionFindings(options),
  ];
}
