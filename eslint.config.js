import js from '@eslint/js';
import stylistic from '@stylistic/eslint-plugin';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

/** What each folder of lib may import, besides `provider` and `common`. */
const LAYERS = {
  provider: [],
  common: [],
  kube: [],
  resolve: ['kube'],
  pod: ['kube', 'resolve'],
  node: ['kube'],
  server: ['kube'],
  remote: [],
  interlink: ['remote'],
  runner: [],
};
const FOLDERS = [...Object.keys(LAYERS), 'testing', 'cli'];

const forbid = (files, patterns) => ({ files, rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns }] } });
const noExamples = { regex: '(^|/)examples/|^podferry(/|$)', message: 'lib reaches an example only by module name, at run time.' };
const onlyKubeLoadsTheClient = { regex: '^@kubernetes/', allowTypeImports: true, message: 'Only lib/kube loads the Kubernetes client.' };

function layer([folder, allowed]) {
  const open = [folder, ...allowed, ...(folder === 'provider' ? [] : ['provider', 'common'])];
  const closed = FOLDERS.filter((other) => !open.includes(other));
  const upwards = { regex: `^(\\.\\./)+((${closed.join('|')})/|virtual-node)`, message: `lib/${folder} may import only: ${open.join(', ')}.` };
  return forbid([`lib/${folder}/**/*.ts`], [upwards, noExamples, ...(folder === 'kube' ? [] : [onlyKubeLoadsTheClient])]);
}

export default defineConfig(
  { ignores: ['dist'] },
  js.configs.recommended,
  stylistic.configs.customize({ semi: true, braceStyle: '1tbs', arrowParens: true, quoteProps: 'as-needed', jsx: false }),
  {
    languageOptions: { globals: globals.node },
    rules: {
      eqeqeq: 'error',
      '@stylistic/quotes': ['error', 'single', { avoidEscape: true }],
      '@stylistic/max-len': ['error', { code: 150, ignoreStrings: true, ignoreTemplateLiterals: true, ignoreRegExpLiterals: true }],
    },
  },
  {
    files: ['**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-non-null-assertion': 'error',
      // Hooks are async by contract, whether or not one implementation has anything to wait for.
      '@typescript-eslint/require-await': 'off',
    },
  },
  { files: ['test/**'], languageOptions: { globals: globals.mocha } },
  forbid(['lib/**/*.ts'], [noExamples]),
  Object.entries(LAYERS).map(layer),
  forbid(['examples/**/*.ts'], [{ regex: '(^|/|#)lib/', message: 'Examples use the public entry points only.' }]),
);
