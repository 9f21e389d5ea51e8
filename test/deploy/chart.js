import { run } from '#lib/testing/host/run.js';
import { parseAllDocuments } from 'yaml';
import { inRepo } from '../package/paths.js';
import { findTool } from '../support/index.js';

export const CHART = inRepo('examples/deploy/chart');

const HEADER = '# Rendered from ../chart by `npm run refresh`. Edit a copy: see docs/deployment.md.\n';
const RBAC_NOTE = '# These rights are for all namespaces, so the node can read every Secret in the cluster.\n';
const NAMESPACE = 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: podferry\n';
const MANIFEST_VALUES = {
  allNamespaces: true,
  existingSecret: 'podferry-executor',
  config: { provider: { options: { url: 'https://login.example.org:8443' } } },
};

export const helm = async (args, values = {}) =>
  run(await findTool('helm'), [...args, '--values', '-'], { input: JSON.stringify(values) });

export const objectsIn = (text) =>
  parseAllDocuments(text)
    .map((document) => document.toJS())
    .filter(Boolean);

export const renderAsGiven = async (values) =>
  objectsIn(await helm(['template', 'podferry', CHART, '--namespace', 'podferry'], values));

/** For all namespaces, unless the values name some. */
export const render = (values) => renderAsGiven({ allNamespaces: !values.config?.node?.namespaces, ...values });

async function renderOnly(templates, values) {
  const only = templates.flatMap((template) => ['--show-only', `templates/${template}`]);
  const text = await helm(['template', 'podferry', CHART, '--namespace', 'podferry', ...only], {
    ...MANIFEST_VALUES,
    ...values,
  });
  // Versions of Helm differ in their blank lines.
  return `${text
    .split('\n')
    .filter((line) => line.trim() !== '' && !line.startsWith('# Source:'))
    .join('\n')}\n`;
}

/** The plain manifests, by the file that keeps them. kubectl applies a folder in the order of its names. */
export async function plainManifests() {
  const storage = await renderOnly(['storage.yaml'], { storage: { enabled: true } });
  const config = { node: { network: { ranges: ['10.0.0.0/8'] } } };
  const network = await renderOnly(['network.yaml'], { network: { enabled: true }, config });
  return {
    'examples/deploy/manifests/rbac.yaml': HEADER + RBAC_NOTE + NAMESPACE + (await renderOnly(['rbac.yaml'])),
    'examples/deploy/manifests/virtual-node.yaml': HEADER + (await renderOnly(['config.yaml', 'deployment.yaml'])),
    'examples/deploy/manifests/optional/storage.yaml': HEADER + storage,
    'examples/deploy/manifests/optional/network.yaml': HEADER + network,
  };
}
