import { manifest } from './manifest.js';

const json = (value: object): string => `${JSON.stringify(value, null, 2)}\n`;

const packageJson = (name: string, tarball: string): string =>
  json({
    name,
    version: '0.1.0',
    private: true,
    type: 'module',
    exports: './dist/index.js',
    files: ['dist', 'vendor'],
    scripts: {
      build: 'tsc',
      test: 'tsc && mocha --enable-source-maps',
      doctor: 'tsc && podferry doctor --config podferry.yaml',
      start: 'tsc && exec podferry node --config podferry.yaml',
    },
    dependencies: { podferry: `file:${tarball}`, zod: manifest.dependencies.zod },
    devDependencies: { mocha: manifest.devDependencies.mocha, typescript: manifest.devDependencies.typescript },
  });

const TSCONFIG = json({
  compilerOptions: {
    target: 'es2023',
    module: 'nodenext',
    types: ['node'],
    rootDir: 'src',
    outDir: 'dist',
    strict: true,
    declaration: true,
    sourceMap: true,
    skipLibCheck: true,
  },
  include: ['src'],
});

const TEST = `import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { behavesLikeAProvider } from 'podferry/testing';
import createProvider from '../dist/index.js';

const logger = { ...console, debug() {}, info() {} };

describe('the provider', () => {
  // Every provider that the suite makes must see the same backend, since a second one stands for a restart.
  const directory = mkdtempSync(join(tmpdir(), 'pods-'));
  after(() => rmSync(directory, { recursive: true, force: true }));

  behavesLikeAProvider(() => createProvider({ directory }, logger));
});
`;

const config = (name: string): string => `# yaml-language-server: $schema=node_modules/podferry/docs/config.schema.json
provider:
  module: ./dist/index.js
  options:
    directory: .pods
node:
  name: ${name}
  server:
    port: 0 # any free port
`;

const readme = (name: string, tarball: string): string => `# ${name}

A podferry provider. \`src/index.ts\` starts as one that runs each container's command on this host, as you, with no isolation.
For a batch system, replace its \`submit\`, \`list\` and \`cancel\`. For any other backend, return an object with \`createPod\`, \`deletePod\` and \`listPods\`.

\`\`\`sh
npm install
npm test          # the provider contract; needs no cluster
npm run doctor    # checks podferry.yaml and the cluster of your kubeconfig
npm start         # joins that cluster as the node ${name}: whoever can create a pod there can then run commands as you
\`\`\`

For a throwaway cluster, run \`npx --no podferry sandbox --provider memory\` in another terminal and export the \`KUBECONFIG\` that it prints. Then, after \`npm start\`:

\`\`\`sh
kubectl run mine --image=none --restart=Never --overrides='{"spec":{"nodeName":"${name}"}}' --command -- echo hello
kubectl wait pod/mine --for=jsonpath={.status.phase}=Succeeded
kubectl logs mine
\`\`\`

The guide is \`node_modules/podferry/docs/plugins.md\`.
podferry is not on the npm registry, so this project carries it as \`${tarball}\`. To upgrade, \`npm install\` a newer tarball.
`;

/** The files of a new plugin project, but for its provider. `tarball` is where it keeps podferry. */
export function projectFiles(name: string, tarball: string): Record<string, string> {
  return {
    'package.json': packageJson(name, tarball),
    'tsconfig.json': TSCONFIG,
    'test/provider.test.js': TEST,
    'podferry.yaml': config(name),
    'README.md': readme(name, tarball),
    '.gitignore': 'node_modules\ndist\n.pods\n',
  };
}
