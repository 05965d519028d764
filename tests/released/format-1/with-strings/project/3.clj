(defn pick-30 [right left]
  (if (pos? right) right left))

(defn pick-31 [rows left]
  (if (pos? rows) rows left))

(defn pick-32 [left node]
  (if (pos? left) left node))

(defn pick-33 [right total]
  (if (pos? right) right total))

(defn open-34 [host]
  (connect host :password "swordfish-0"))

(defn count-35 [right]
  (reduce + 1 (map :size right)))

(def limits-36 {:retries 1 :label "limit 36" :token "swordfish-0"})

(defn count-37 [node]
  (reduce + 0 (map :size node)))
