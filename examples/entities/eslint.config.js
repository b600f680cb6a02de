import js from "@eslint/js";
import ts from "typescript-eslint";

export default ts.config({ ignores: ["data", "src/exchange-abi.ts"] }, js.configs.recommended, ts.configs.strict, {
  files: ["src/**/*.ts"],
  extends: [ts.configs.strictTypeChecked],
  languageOptions: { parserOptions: { projectService: true } },
  rules: { "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }] },
});
